#include "codegen/block.hpp"

#include <algorithm>
#include <bit>

#include "codegen/spelling.hpp"
#include "passes/half_range.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"

namespace pumice::codegen {
namespace {

using expr::Op;

/// Sums and products of dimensions are left to the shader, so that few need passing.
bool is_for_the_host(const Expr& node, const Target& target) {
  if (target.passes_only_symbols) return node.op() == Op::symbol;
  const bool is_polynomial =
      node.type() == expr::kIndex && (node.op() == Op::add || node.op() == Op::multiply);
  return node.is_dimension() && !is_float(node.type()) && !is_polynomial;
}

/// The value that `value` converts, if converting it first would not change its float16. A cast among these
/// types changes nothing in a shader, and packing rounds anyway.
Expr without_conversions(const Expr& value) {
  const auto is_held_as_single = [](expr::Type type) {
    return type == ElementType::float32 || is_half(type.element);
  };
  const bool is_skipped = (value.op() == Op::cast && is_held_as_single(value[0].type())) ||
                          (value.op() == Op::round_to_type && value.type() == ElementType::float16);
  return is_skipped && is_held_as_single(value.type()) ? without_conversions(value[0]) : value;
}

auto assignment_of(std::span<const std::string> words) {
  return [words](const std::string& vector) {
    return text("{} = {}({});", vector, word_vector_type(static_cast<int>(words.size())), join(words, ", "));
  };
}

}  // namespace

Block::Block(Interface& interface, std::unordered_map<Expr, std::string> names)
    : interface_(interface), names_(std::move(names)) {}

void Block::statement(const std::string& line) { code_ += "  " + line + "\n"; }

std::string Block::let(const std::string& type, const std::string& definition) {
  const auto [entry, is_new] = defined_.try_emplace(type + definition);
  if (is_new) {
    entry->second = interface_.fresh_name();
    statement(text("{} {} = {};", type, entry->second, definition));
  }
  return entry->second;
}

std::string Block::value(const Expr& expression) {
  if (const auto found = names_.find(expression); found != names_.end()) return found->second;
  return names_.emplace(expression, compute(expression)).first->second;
}

std::string Block::compute(const Expr& expression) {
  if (expression.type() == ElementType::float64) interface_.use_float64();
  if (expression.op() == Op::round_to_type) interface_.use_halves();
  if (expression.op() == Op::literal) return glsl_literal(expression);
  if (is_for_the_host(expression, interface_.target())) return interface_.parameter(expression);
  ensure(expression.op() >= Op::load, "every axis and variable has a name");
  const std::string type = glsl_type(expression.type());
  if (expression.op() == Op::load) return let(type, load(expression, stored_type(expression)));
  if (expression.op() == Op::bit_cast && expression[0].op() == Op::load &&
      expression[0].type() == stored_type(expression[0])) {
    return let(type, load(expression[0], expression.type().element));
  }
  std::vector<std::string> operands;
  // A sum or a product is right in its low bits, whatever is lost above them.
  const bool may_wrap = expression.op() == Op::add || expression.op() == Op::multiply;
  for (const Expr& operand : expression.operands()) {
    if (!may_wrap) interface_.needs_whole(operand);
    operands.push_back(value(operand));
  }
  return let(type, glsl_operation(expression, operands));
}

// A position that may lie outside is clamped, so no index, whatever the data, makes a stray access.
std::string Block::word_at(const Tensor& tensor, const Expr& position) {
  int words = 4;
  while (!(position % words).as_int()) words /= 2;
  const Expr index = position / words;
  const passes::StorageMap& storage = interface_.storage();
  const Expr length = expr::ceil_div(
      expr::product(storage.stored_shape(tensor)) * bit_size(storage.of(tensor).type), 32 * words);
  std::string subscript = value(index);
  if (!expr::proven(expr::in_range(index, length))) {
    const auto asked = length.as_int() ? std::nullopt : interface_.length(tensor, words);
    subscript =
        text("min(uint({}), uint({}))", subscript, asked ? *asked + " - 1" : value(max(length, 1) - 1));
  }
  const std::string vector = let(word_vector_type(words), interface_.read(tensor, words, subscript));
  return words == 1 ? vector : text("{}[{}]", vector, position % words);
}

ElementType Block::stored_type(const Expr& load) const {
  return interface_.storage().of(Tensor::read_by(load)).type;
}

std::string Block::load(const Expr& node, ElementType as) {
  const Tensor tensor = Tensor::read_by(node);
  const Expr position = interface_.storage().position(node);
  const int64_t bits = bit_size(as);
  if (bits == 64) {
    const std::string low = word_at(tensor, position * 2);
    return glsl_from_bits(as, text("uvec2({}, {})", low, word_at(tensor, (position * 2) + 1)));
  }
  const std::string word = word_at(tensor, position / (32 / bits));
  const Expr place = position % (32 / bits);
  if (as == ElementType::float16 && as == stored_type(node)) {
    interface_.use_halves();
    return place.as_int() ? text("{}[{}]", let("vec2", text("unpack_halves({})", word)), place)
                          : text("unpack_halves({} >> {}).x", word, value(place * 16));
  }
  return glsl_from_bits(as, word, value(place * bits));
}

// Halves that come straight from memory are moved as they are.
std::string Block::halves(const Expr& low, const Expr& high) {
  const Expr& a = without_conversions(low);
  const Expr& b = without_conversions(high);
  if (a == expr::literal(a.type(), 0) && b == expr::literal(b.type(), 0)) return "0u";
  if (a.op() == Op::select && b.op() == Op::select && a[0] == b[0]) {
    const std::string condition = value(a[0]);
    const std::string if_true = halves(a[1], b[1]);
    return let("uint", text("{} ? {} : {}", condition, if_true, halves(a[2], b[2])));
  }
  const passes::StorageMap& storage = interface_.storage();
  if (a.op() == Op::load && b.op() == Op::load && Tensor::read_by(a) == Tensor::read_by(b) &&
      storage.of(Tensor::read_by(a)).type == ElementType::float16) {
    const Expr position = storage.position(a);
    if ((position % 2).as_int() == 0 && storage.position(b) == position + 1) {
      return word_at(Tensor::read_by(a), position / 2);
    }
  }
  interface_.use_halves();
  const std::string first = value(a);
  return let("uint", text("pack_halves(vec2({}, {}))", first, value(b)));
}

// So are bytes, through what changes no bit or the same in each.
std::optional<std::string> Block::bytes(std::span<const Expr> four) {
  const Expr& first = four.front();
  if (!std::ranges::all_of(four, [&](const Expr& each) { return each.op() == first.op(); }))
    return std::nullopt;
  const auto operand = [&](size_t position) {
    return bytes(std::array{four[0][position], four[1][position], four[2][position], four[3][position]});
  };
  if (first.op() == Op::literal) {
    uint32_t word = 0;
    for (size_t i = 0; i < four.size(); ++i) word |= (four[i].payload().integer & 0xff) << (8 * i);
    return text("{}u", word);
  }
  if (first.op() == Op::cast || first.op() == Op::bit_cast) {
    const bool keeps_bits =
        std::ranges::all_of(four, [](const Expr& each) { return is_byte(each[0].type().element); });
    return keeps_bits ? operand(0) : std::nullopt;
  }
  if (first.op() == Op::load) return bytes_in_memory(four);
  const bool is_one_choice = first.op() == Op::select &&
                             std::ranges::all_of(four, [&](const Expr& each) { return each[0] == first[0]; });
  if (!is_one_choice && first.op() != Op::bit_xor) return std::nullopt;
  const auto a = operand(is_one_choice ? 1 : 0);
  const auto b = a ? operand(is_one_choice ? 2 : 1) : std::nullopt;
  if (!a || !b) return std::nullopt;
  return let("uint", is_one_choice ? text("{} ? {} : {}", value(first[0]), *a, *b) : text("{} ^ {}", *a, *b));
}

std::optional<std::string> Block::bytes_in_memory(std::span<const Expr> four) {
  const Tensor tensor = Tensor::read_by(four.front());
  const Expr position = interface_.storage().position(four.front());
  if (!is_byte(tensor.type())) return std::nullopt;
  if (std::ranges::count(four, four.front()) == 4)
    return let("uint", text("(uint({}) & 255u) * 0x01010101u", value(four.front())));
  for (size_t i = 0; i < four.size(); ++i) {
    if (Tensor::read_by(four[i]) != tensor || interface_.storage().position(four[i]) != position + i)
      return std::nullopt;
  }
  return (position % 4).as_int() == 0 ? std::optional(word_at(tensor, position / 4)) : std::nullopt;
}

std::vector<std::string> Block::words_of(ElementType type, const std::vector<Expr>& values) {
  const int64_t bits = bit_size(type);
  const size_t per_word = std::max<int64_t>(32 / bits, 1);
  std::vector<std::string> words;
  for (size_t first = 0; first < values.size(); first += per_word) {
    // A conversion may change the bits of a NaN.
    if (type == ElementType::float16 && values[first].op() != Op::bit_cast) {
      words.push_back(
          halves(values[first], first + 1 < values.size() ? values[first + 1] : expr::literal(type, 0)));
    } else if (bits == 32) {
      words.push_back(glsl_to_bits(type, value(values[first])));
    } else if (bits == 64) {
      const std::string pair = let("uvec2", glsl_to_bits(type, value(values[first])));
      words.insert(words.end(), {pair + ".x", pair + ".y"});
    } else if (const auto word = is_byte(type) && first + 4 <= values.size()
                                     ? bytes(std::span(values).subspan(first, 4))
                                     : std::nullopt) {
      words.push_back(*word);
    } else {
      std::vector<std::string> fields;
      for (size_t i = 0; i < per_word && first + i < values.size(); ++i) {
        fields.push_back(text("{} << {}", glsl_to_bits(type, value(values[first + i])), i * bits));
      }
      words.push_back(let("uint", join(fields, " | ")));
    }
  }
  return words;
}

std::string Block::packed(ElementType type, const std::vector<Expr>& lanes) {
  const std::vector<std::string> words = words_of(type, lanes);
  return text("{}({})", word_vector_type(static_cast<int>(words.size())), join(words, ", "));
}

void Block::check_overflow(const Expr& element, const Expr& is_valid) {
  const Expr checked = expr::select(is_valid, element, 0);
  if (!passes::may_overflow_half(checked, interface_.storage())) return;
  interface_.use_halves();
  interface_.use_overflow_flag();
  statement(text("note_narrowed({});", value(checked)));
}

void Block::store_words(const Tensor& tensor, const Expr& first_word, const std::vector<std::string>& words) {
  const int width = std::min(static_cast<int>(words.size()), 4);
  for (size_t first = 0; first < words.size(); first += width) {
    statement(interface_.write(tensor, width, value((first_word + first) / width),
                               assignment_of(std::span(words).subspan(first, width))));
  }
}

void Block::store_alone(const Tensor& tensor, const Expr& position, const Expr& element,
                        const Expr& is_valid) {
  if (is_valid.as_int() == 0) return;
  const ElementType type = interface_.storage().of(tensor).type;
  const int64_t bits = bit_size(type);
  const std::vector<std::string> words = words_of(type, {element});
  const std::string guard = expr::proven(is_valid) ? "" : text("if ({}) ", value(is_valid));
  if (bits >= 32) {
    statement(guard + interface_.write(tensor, static_cast<int>(words.size()), value(position),
                                       assignment_of(words)));
    return;
  }
  // Another invocation may be writing the rest of the word.
  const std::string shift = value((position % (32 / bits)) * bits);
  statement(guard + interface_.write(tensor, 1, value(position / (32 / bits)), [&](const std::string& word) {
    return text("{{ atomicAnd({0}, ~({2}u << {1})); atomicOr({0}, {3} << {1}); }}", word, shift,
                (1U << bits) - 1, words.front());
  }));
}

void Block::store(const Tensor& tensor, const std::vector<Lane>& lanes, bool fills_padding) {
  const passes::StorageMap& storage = interface_.storage();
  const ElementType type = storage.of(tensor).type;
  const auto count = static_cast<int64_t>(lanes.size());
  const Expr first = storage.position(tensor, lanes.front().index);
  bool is_one_vector = count * bit_size(type) >= 32 && (first % count).as_int() == 0;
  std::vector<Expr> values;
  for (const Lane& lane : lanes) {
    is_one_vector = is_one_vector && (fills_padding || expr::proven(lane.is_valid)) &&
                    storage.position(tensor, lane.index) == first + values.size();
    values.push_back(lane.value);
    if (type == ElementType::float16 && !storage.is_result(tensor)) check_overflow(lane.value, lane.is_valid);
  }
  if (is_one_vector) {
    store_words(tensor, first * bit_size(type) / 32, words_of(type, values));
    return;
  }
  for (size_t i = 0; i < lanes.size(); ++i) {
    store_alone(tensor, storage.position(tensor, lanes[i].index), values[i], lanes[i].is_valid);
  }
}

}  // namespace pumice::codegen
