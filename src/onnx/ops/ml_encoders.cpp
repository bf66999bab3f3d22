// The operators of ai.onnx.ml that look keys up in a table, or make and read maps.
#include <cmath>
#include <unordered_map>

#include "onnx/ops/ml.hpp"
#include "onnx/ops/stacking.hpp"

namespace pumice::onnx::ops {
namespace {

/// A lookup table from keys, which are numbers or strings, to their positions in a list. A NaN matches a NaN
/// key. If a key occurs more than once, its last position is used.
class Keys {
 public:
  explicit Keys(const Value& keys) : are_strings_(keys.type() == string), count_(keys.size()) {
    for (int64_t i = 0; i < count_; ++i) positions_[key_of(keys, i)] = i;
  }

  [[nodiscard]] int64_t count() const { return count_; }

  /// Returns the position among the keys of each element of `tensor`, or `count()` for an element that is not
  /// a key.
  [[nodiscard]] std::vector<int64_t> find(const Value& tensor) const {
    if (are_strings_ != (tensor.type() == string))
      fail<ModelError>("its keys are not of the type of its input");
    std::vector<int64_t> found(tensor.size(), count_);
    for (int64_t i = 0; i < std::ssize(found); ++i) {
      if (const auto entry = positions_.find(key_of(tensor, i)); entry != positions_.end())
        found[i] = entry->second;
    }
    return found;
  }

 private:
  static std::string key_of(const Value& tensor, int64_t index) {
    if (tensor.type() == string) return tensor.strings()[index];
    if (!is_float(tensor.type())) return text("{}", element_as_int(tensor, index));
    const double number = element_as_double(tensor, index);
    return std::isnan(number) ? "nan" : text("{}", number + 0.0);
  }

  bool are_strings_;
  int64_t count_;
  std::unordered_map<std::string, int64_t> positions_;
};

Value required_list(const NodeView& node, std::initializer_list<std::string_view> names) {
  std::optional<Value> list = first_given(node.node(), names);
  if (!list) fail<ModelError>("it needs one of the attributes {}", join(names, ", "));
  return *list;
}

Value default_for(const NodeView& node, ElementType type) {
  if (std::optional<Value> given = first_given(node.node(), {"default_tensor"}))
    return picked(*given, {0}, {1});
  if (type == string) return {{1}, std::vector{node.string("default_string", "_Unused")}};
  const Value number = is_float(type) ? Value({1}, std::vector{node.attribute("default_float", -0.0F)})
                                      : Value({1}, std::vector{node.integer("default_int64", -1)});
  return value_of(converted(ir::constant(number), type));
}

struct Table {
  Table(const NodeView& node, const Value& given_keys, const Value& given_values)
      : keys(given_keys),
        values(concatenate(std::vector{given_values, default_for(node, given_values.type())},
                           resolve_axis(0, given_values.shape().size()))) {
    require_count(given_values.size(), given_keys.size(), "the list of values");
  }

  [[nodiscard]] Value look_up(const Value& x) const { return picked(values, keys.find(x), x.shape()); }

  Keys keys;
  /// The value for each key, followed by the default value for inputs that match no key.
  Value values;
};

struct LabelTable : Table {
  explicit LabelTable(const NodeView& node)
      : Table(node, required_list(node, {"keys_tensor", "keys_strings", "keys_int64s", "keys_floats"}),
              required_list(node, {"values_tensor", "values_strings", "values_int64s", "values_floats"})) {}
};

KnownType encoded_type(const Node& node) {
  const std::optional<Value> values =
      first_given(node, {"values_tensor", "values_strings", "values_int64s", "values_floats"});
  return values ? KnownType(values->type()) : std::nullopt;
}

/// The tables of CategoryMapper and of LabelEncoder at opset 1, which map strings to numbers and numbers to
/// strings. LabelEncoder lists no numbers: each string's number is its position in the list.
struct TwoWayTable {
  explicit TwoWayTable(const NodeView& node)
      : TwoWayTable(node, required_list(node, {"cats_strings", "classes_strings"})) {}
  TwoWayTable(const NodeView& node, const Value& strings)
      : TwoWayTable(
            node, strings,
            first_given(node.node(), {"cats_int64s"})
                .value_or(value_of(ir::map({strings.size()}, [](const Indices& at) { return at[0]; })))) {}
  TwoWayTable(const NodeView& node, const Value& strings, const Value& numbers)
      : to_numbers(node, strings, numbers), to_strings(node, numbers, strings) {}

  Table to_numbers;
  Table to_strings;
};

void run_two_way(HostContext& node) {
  const auto& table = node.prepared<TwoWayTable>();
  node.set_output(
      (node.input(0).type() == string ? table.to_numbers : table.to_strings).look_up(node.input(0)));
}

struct Categories : Keys {
  explicit Categories(const NodeView& node)
      : Keys(required_list(node, {"cats_strings", "cats_int64s", "string_vocabulary", "int64_vocabulary"})) {}
};

void run_one_hot(HostContext& node) {
  const auto& categories = node.prepared<Categories>();
  const Value& x = node.input(0);
  const std::vector<int64_t> found =
      categories.find(is_float(x.type()) ? value_of(converted(ir::constant(x), int64)) : x);
  std::vector<int64_t> shape = x.shape();
  shape.push_back(categories.count());
  std::vector<float> flags(element_count(shape));
  for (size_t i = 0; i < found.size(); ++i) {
    if (found[i] < categories.count()) {
      flags[(i * categories.count()) + found[i]] = 1;
    } else if (!node.flag("zeros", true)) {
      fail<ArgumentError>("element {} of its input is none of its categories", i);
    }
  }
  node.set_output({shape, flags});
}

void run_dict_vectorizer(HostContext& node) {
  const auto& vocabulary = node.prepared<Categories>();
  const Value& values = node.input(0).values();
  const std::vector<int64_t> columns = vocabulary.find(node.input(0).keys());
  std::vector<int64_t> sources(vocabulary.count(), values.size());
  for (int64_t i = 0; i < values.size(); ++i) {
    if (columns[i] < vocabulary.count()) sources[columns[i]] = i;
  }
  node.set_output(picked(concatenate(std::vector{values, zeros(values.type(), {1})}, 0), sources,
                         {1, vocabulary.count()}));
}

void run_zip_map(HostContext& node) {
  const Value& labels = node.prepared<Labels>();
  const Value& x = node.input(0);
  if (x.shape().empty() || x.shape().size() > 2 || x.shape().back() != labels.size()) {
    fail<ArgumentError>("it has {} labels, but its input has the shape {}", labels.size(), x.shape());
  }
  std::vector<Value> maps = x.shape().size() == 2 ? unstack(x, 0) : std::vector{x};
  for (Value& row : maps) row = Value::map(labels, row);
  node.set_output(Value::sequence(x.type(), std::move(maps)));
}

}  // namespace

void add_ml_encoders(Registry& registry) {
  const auto add = [&](const char* name, int64_t since, Signature signature, void (*run)(HostContext&)) {
    add_ml(registry, {.name = name, .since = since, .signature = std::move(signature), .run_on_host = run});
  };
  constexpr Types kLabel = kInt64 | kString;
  constexpr AttributeRule kNumbersOfCategories{"cats_int64s", Kind::integers};
  constexpr AttributeRule kNamesOfCategories{"cats_strings", Kind::strings};
  constexpr AttributeRule kDefaultNumber{"default_int64", Kind::integer};
  constexpr AttributeRule kDefaultString{"default_string", Kind::string};
  add("CategoryMapper", 1,
      {{{"X", kLabel}},
       {{"Y", kLabel}},
       {kNumbersOfCategories, kNamesOfCategories, kDefaultNumber, kDefaultString}},
      run_two_way);
  add("LabelEncoder", 1,
      {{{"X", kLabel}},
       {{"Y", kLabel}},
       {{"classes_strings", Kind::strings}, kDefaultNumber, kDefaultString}},
      run_two_way);
  add("LabelEncoder", 2,
      {{{"X", kNumbers | kString}},
       {{"Y", kNumbers | kString}},
       {kDefaultNumber,
        kDefaultString,
        {"default_float", Kind::real},
        {"default_tensor", Kind::tensor},
        {"keys_floats", Kind::reals},
        {"keys_int64s", Kind::integers},
        {"keys_strings", Kind::strings},
        {"keys_tensor", Kind::tensor},
        {"values_floats", Kind::reals},
        {"values_int64s", Kind::integers},
        {"values_strings", Kind::strings},
        {"values_tensor", Kind::tensor}},
       encoded_type},
      [](HostContext& node) { node.set_output(node.prepared<LabelTable>().look_up(node.input(0))); });
  add("OneHotEncoder", 1,
      {{{"X", kFeatureTypes | kString}},
       {{"Y", {float32}}},
       {kNumbersOfCategories, kNamesOfCategories, {"zeros", Kind::integer}}},
      run_one_hot);
  add("DictVectorizer", 1,
      {{{"X", kAnyT.in({ValueKind::map})}},
       {{"Y", kAnyT}},
       {{"int64_vocabulary", Kind::integers}, {"string_vocabulary", Kind::strings}}},
      run_dict_vectorizer);
  add("ZipMap", 1,
      {{{"X", {float32}}},
       {{"Z", Types{float32}.sequences()}},
       {{"classlabels_int64s", Kind::integers}, {"classlabels_strings", Kind::strings}}},
      run_zip_map);
}

}  // namespace pumice::onnx::ops
