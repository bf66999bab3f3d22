#include "codegen/code_block.hpp"

#include <algorithm>
#include <bit>

#include "codegen/spelling.hpp"
#include "passes/float16_range.hpp"
#include "passes/quantised_value.hpp"
#include "support/element_type.hpp"
#include "support/fail.hpp"

namespace pumice::codegen {
namespace {

using expr::Op;
using passes::as_quantised_value;
using passes::QuantisedValue;
using passes::without_float_casts;

/// Strips the conversions that make no difference to a value that is about to be packed as a 16-bit `type`,
/// which rounds to that type anyway.
Expr without_conversions(const Expr& value, ElementType type) {
  const Expr bare = without_float_casts(value);
  return bare.op() == Op::round_to_type && bare.type() == type ? without_conversions(bare[0], type) : bare;
}

/// Flipping this bit of an integer of the type adds the bit's value to it, and so makes it non-negative.
uint32_t sign_bit_of(ElementType type) { return is_signed(type) ? 1U << (bit_size(type) - 1) : 0; }

/// Keeps the fields of `word` that begin at the bits set in `places`, makes them non-negative, and adds the
/// bits of `bases`.
std::string in_mantissa(const std::string& word, ElementType type, uint32_t places, uint32_t bases) {
  const std::string flipped = is_signed(type) ? text("{} ^ {}u", word, places * sign_bit_of(type)) : word;
  return text("and_or({}, {}u, {}u)", flipped, places * ((1U << bit_size(type)) - 1), bases);
}

auto assignment_of(std::span<const std::string> words) {
  return [words](const std::string& vector) {
    return text("{} = {}({});", vector, word_vector_type(static_cast<int>(words.size())), join(words, ", "));
  };
}

}  // namespace

CodeBlock::CodeBlock(ShaderBuilder& builder, std::unordered_map<Expr, std::string> names,
                     EarlyLoads* early_loads)
    : builder_(builder), names_(std::move(names)), early_loads_(early_loads) {}

void CodeBlock::statement(const std::string& line) { code_ += "  " + line + "\n"; }

std::string CodeBlock::let(const std::string& type, const std::string& definition) {
  const auto [entry, is_new] = defined_.try_emplace(type + definition);
  if (is_new) {
    entry->second = builder_.fresh_name();
    statement(text("{} {} = {};", type, entry->second, definition));
  }
  return entry->second;
}

std::string CodeBlock::value(const Expr& expression) {
  if (const auto found = names_.find(expression); found != names_.end()) return found->second;
  return names_.emplace(expression, compute(expression)).first->second;
}

std::string CodeBlock::compute(const Expr& expression) {
  if (expression.type() == ElementType::float64) builder_.use_float64();
  if (expression.op() == Op::round_to_type) builder_.use_float16();
  if (expression.op() == Op::literal) return glsl_literal(expression);
  if (builder_.is_parameter(expression)) return builder_.parameter(expression);
  ensure(expression.op() >= Op::load, "every axis and variable has a name");
  const std::string type = glsl_type(expression.type());
  if (expression.op() == Op::load) return let(type, load(expression, stored_type(expression)));
  if (expression.op() == Op::bit_cast && expression[0].op() == Op::load &&
      expression[0].type() == stored_type(expression[0])) {
    return let(type, load(expression[0], expression.type().element));
  }
  if (expression.op() == Op::subtract) {
    if (auto unpacked = quantised_difference(expression)) return *unpacked;
  }
  std::vector<std::string> operands;
  // The low 32 bits of a sum or a product are right even if an operand has lost its higher bits. Other
  // operations need them all.
  const bool may_wrap = expression.op() == Op::add || expression.op() == Op::multiply;
  for (const Expr& operand : expression.operands()) {
    if (!may_wrap) builder_.require_exact(operand);
    operands.push_back(value(operand));
  }
  return let(type, glsl_operation(expression, operands));
}

// A position that cannot be proved to lie inside the tensor is clamped. So even an index that comes from bad
// data never reads outside the buffer.
std::string CodeBlock::vector_at(const Tensor& tensor, int words, const Expr& index) {
  if (early_loads_ != nullptr) {
    std::vector<EarlyLoads::Vector>& vectors = early_loads_->vectors;
    const EarlyLoads::Vector loaded{early_loads_->block.vector_at(tensor, words, index), words, index.axes()};
    if (std::ranges::count(vectors, loaded) == 0) vectors.push_back(loaded);
    return "loaded." + loaded.name;
  }
  const passes::StorageMap& storage = builder_.storage();
  const Expr length = expr::ceil_div(
      expr::product(storage.stored_shape(tensor)) * bit_size(storage.of(tensor).type), 32 * words);
  std::string subscript = value(index);
  const Expr resolved = builder_.offsets().resolved(index);
  if (!expr::proven(expr::in_range(resolved, length)) || builder_.may_take_remainder_by_zero(resolved)) {
    const auto asked = length.as_int() ? std::nullopt : builder_.length(tensor, words);
    subscript =
        text("min(uint({}), uint({}))", subscript, asked ? *asked + " - 1" : value(max(length, 1) - 1));
  }
  return let(word_vector_type(words), builder_.read(tensor, words, subscript));
}

std::string CodeBlock::word_at(const Tensor& tensor, const Expr& position) {
  int words = 4;
  while (!(position % words).as_int()) words /= 2;
  const std::string vector = vector_at(tensor, words, position / words);
  return words == 1 ? vector : text("{}[{}]", vector, position % words);
}

ElementType CodeBlock::stored_type(const Expr& load) const {
  return builder_.storage().of(Tensor::read_by(load)).type;
}

std::string CodeBlock::load(const Expr& node, ElementType as) {
  const Tensor tensor = Tensor::read_by(node);
  const Expr position = builder_.offsets().position(node);
  const int64_t bits = bit_size(as);
  if (bits == 64) {
    const std::string low = word_at(tensor, position * 2);
    return glsl_from_bits(as, text("uvec2({}, {})", low, word_at(tensor, (position * 2) + 1)));
  }
  const std::string word = word_at(tensor, position / (32 / bits));
  const Expr place = position % (32 / bits);
  if (as == ElementType::float16 && as == stored_type(node)) {
    builder_.use_float16();
    return place.as_int() ? text("{}[{}]", let("vec2", text("unpack_halves({})", word)), place)
                          : text("unpack_halves({} >> {}).x", word, value(place * 16));
  }
  return glsl_from_bits(as, word, value(place * bits));
}

// If a vector is shorter than a word, only the field's offset within that vector is a constant. The word is
// then shifted by the rest, once for the whole vector.
std::optional<CodeBlock::BitField> CodeBlock::bit_field_of(const Expr& load) {
  const int64_t bits = bit_size(load.type().element);
  const Expr position = builder_.offsets().position(load);
  int64_t vector = 32 / bits;
  while (!(position % vector).as_int()) vector /= 2;
  if (vector == 1) return std::nullopt;
  const std::string word = word_at(Tensor::read_by(load), position / (32 / bits));
  const Expr shift = position / vector % (32 / bits / vector) * vector * bits;
  return BitField{shift.as_int() == 0 ? word : let("uint", text("{} >> {}", word, value(shift))),
                  static_cast<int>((position % vector).as_int().value() * bits)};
}

// Unpacks a weight without converting an integer to a float, which many GPUs do at a quarter of their speed
// or less. The integer's bits are put into the mantissa of a float whose lowest bit there is worth 1.
// Subtracting that float's own value then leaves the integer, exactly.
//
//   before:  float(bitfieldExtract(word, 4, 4)) - 8.0
//   after:   uintBitsToFloat(word & 0xf0 ^ 0x49000000) - 524296.0
//
// A field in the word's upper half is moved down first, as a mantissa has 23 bits.
std::optional<std::string> CodeBlock::quantised_difference(const Expr& difference) {
  const std::optional<QuantisedValue> quantised = as_quantised_value(difference);
  const std::optional<BitField> field = quantised ? bit_field_of(quantised->field) : std::nullopt;
  if (!quantised || !field) return std::nullopt;
  const ElementType type = quantised->field.type().element;
  const std::string half = field->offset < 16 ? field->word : let("uint", field->word + " >> 16");
  const int offset = field->offset % 16;
  const auto base = static_cast<float>(1U << (23 - offset));
  const std::string bits = in_mantissa(half, type, 1U << offset, std::bit_cast<uint32_t>(base));
  return let("float", text("exact_difference(uintBitsToFloat({}), {})", bits,
                           value(quantised->zero + (double{base} + sign_bit_of(type)))));
}

// Unpacks two neighbouring weights in the same way, with float16 arithmetic. The difference is exact,
// so the one rounding of its product with a float16 scale gives the same bits as float32 arithmetic would.
std::optional<std::string> CodeBlock::quantised_float16_word(const Expr& low, const Expr& high) {
  const std::optional<QuantisedValue> a = as_quantised_value(low);
  const std::optional<QuantisedValue> b = as_quantised_value(high);
  if (!builder_.has_float16_arithmetic() || !a || !b || a->zero != b->zero || a->scale != b->scale ||
      a->field.type() != b->field.type() ||
      (a->scale && (a->scale->op() != Op::load || stored_type(*a->scale) != ElementType::float16)))
    return std::nullopt;
  const ElementType type = a->field.type().element;
  const int bits = bit_size(type);
  const std::optional<BitField> first = bit_field_of(a->field);
  const std::optional<BitField> second = bit_field_of(b->field);
  if (!first || !second || first->word != second->word || first->offset % (2 * bits) != 0 ||
      second->offset != first->offset + bits)
    return std::nullopt;

  // Both halves get the same 16 bits, and each then keeps its own field. The high half's field stays `lift`
  // bits above the end of the mantissa, so that half has a smaller base. A whole byte must be moved down.
  builder_.use_float16();
  const std::string doubled = let("uint", text("doubled_half({}, {})", first->word, first->offset / 16));
  const std::string fields = bits == 8 ? text("({0} & 0xffu | {0} >> 8 & 0xff0000u)", doubled)
                                       : text("{} >> {}", doubled, first->offset % 16);
  const int lift = bits % 8;
  constexpr uint32_t kBitsOf1024 = 0x6400;
  const uint32_t bases = kBitsOf1024 | (kBitsOf1024 - (lift << 10)) << 16;
  const Expr zero = a->zero + static_cast<double>(sign_bit_of(type));
  const std::string subtracted =
      pair_word(ElementType::float16, zero + 1024.0, zero + static_cast<double>(1024 >> lift));
  const std::string bits_of_pair = in_mantissa(fields, type, 1U | 1U << (16 + lift), bases);
  std::string differences = let("uint", text("exact_half_differences({}, {})", bits_of_pair, subtracted));
  if (!a->scale) return differences;
  return let("uint", text("half_products({}, {})", differences,
                          pair_word(ElementType::float16, *a->scale, *a->scale)));
}

// Packs two values as float16 or bfloat16. If they are a pair of that type that already shares a word in
// memory, that word is copied, with no conversion to float32 and back.
std::string CodeBlock::pair_word(ElementType type, const Expr& low, const Expr& high) {
  const Expr& a = without_conversions(low, type);
  const Expr& b = without_conversions(high, type);
  if (a == expr::literal(a.type(), 0) && b == expr::literal(b.type(), 0)) return "0u";
  if (a.op() == Op::select && b.op() == Op::select && a[0] == b[0]) {
    const std::string condition = value(a[0]);
    const std::string if_true = pair_word(type, a[1], b[1]);
    return let("uint", text("{} ? {} : {}", condition, if_true, pair_word(type, a[2], b[2])));
  }
  const passes::StorageMap& storage = builder_.storage();
  if (a.op() == Op::load && b.op() == Op::load && Tensor::read_by(a) == Tensor::read_by(b) &&
      storage.of(Tensor::read_by(a)).type == type) {
    const Expr position = builder_.offsets().position(a);
    if ((position % 2).as_int() == 0 && builder_.offsets().position(b) == position + 1) {
      return word_at(Tensor::read_by(a), position / 2);
    }
  }
  if (type == ElementType::float16) {
    if (auto unpacked = quantised_float16_word(a, b)) return *unpacked;
    builder_.use_float16();
  }
  const std::string first = value(a);
  return let("uint", text("{}(vec2({}, {}))", type == ElementType::float16 ? "pack_halves" : "pack_bfloats",
                          first, value(b)));
}

// Unpacks four neighbouring weights, each cast to int8 after its zero point is subtracted. Their fields are
// spread over the four bytes. Adding 128 minus the zero point then carries into no other byte, as each
// difference fits int8.
std::optional<std::string> CodeBlock::quantised_byte_word(std::span<const Expr> four) {
  const std::optional<QuantisedValue> first = as_quantised_value(four.front()[0]);
  if (!first || four.front().type() != ElementType::int8 || !passes::fits_int8(*first)) return std::nullopt;
  const ElementType type = first->field.type().element;
  const int bits = bit_size(type);
  const std::optional<BitField> start = bit_field_of(first->field);
  if (!start) return std::nullopt;
  for (int i = 0; i < 4; ++i) {
    const std::optional<QuantisedValue> each = as_quantised_value(four[i][0]);
    if (!each || each->scale || each->zero != first->zero || each->field.type() != type) return std::nullopt;
    const std::optional<BitField> field = bit_field_of(each->field);
    if (!field || field->word != start->word || field->offset != start->offset + (i * bits))
      return std::nullopt;
  }
  constexpr uint32_t kEachByte = 0x01010101;
  std::string fields = start->word;
  if (bits < 8) {
    const auto spread = [&](const std::string& word, int distance, uint32_t mask) {
      return let("uint", text("({0} | {0} << {1}) & {2}u", word, distance, mask));
    };
    fields = let("uint", text("bitfieldExtract({}, {}, {})", fields, start->offset, 4 * bits));
    fields = spread(fields, 16 - (2 * bits), ((1U << (2 * bits)) - 1) * 0x00010001);
    fields = spread(fields, 8 - bits, ((1U << bits) - 1) * kEachByte);
  }
  const uint32_t sign = sign_bit_of(type);
  const std::string addend =
      let("uint", text("uint({} - int({})) * {}u", 128 - sign, value(first->zero), kEachByte));
  return let("uint", text("(({} ^ {}u) + {}) ^ {}u", fields, sign * kEachByte, addend, 128 * kEachByte));
}

// Computes four 8-bit values as one word, without taking them apart. That works for literals, loads and
// quantised weights, and for casts between 8-bit types, XORs, and selects with one condition for all four.
// Returns nothing for any other expression.
std::optional<std::string> CodeBlock::byte_word(std::span<const Expr> four) {
  const Expr& first = four.front();
  if (!std::ranges::all_of(four, [&](const Expr& each) { return each.op() == first.op(); }))
    return std::nullopt;
  const auto operand = [&](size_t position) {
    return byte_word(std::array{four[0][position], four[1][position], four[2][position], four[3][position]});
  };
  if (first.op() == Op::literal) {
    uint32_t word = 0;
    for (size_t i = 0; i < four.size(); ++i) word |= (four[i].payload().integer & 0xff) << (8 * i);
    return text("{}u", word);
  }
  if (first.op() == Op::cast && is_float(first[0].type())) return quantised_byte_word(four);
  if (first.op() == Op::cast || first.op() == Op::bit_cast) {
    const bool keeps_bits =
        std::ranges::all_of(four, [](const Expr& each) { return is_byte(each[0].type().element); });
    return keeps_bits ? operand(0) : std::nullopt;
  }
  if (first.op() == Op::load) return loaded_byte_word(four);
  const bool is_one_choice = first.op() == Op::select &&
                             std::ranges::all_of(four, [&](const Expr& each) { return each[0] == first[0]; });
  if (!is_one_choice && first.op() != Op::bit_xor) return std::nullopt;
  const auto a = operand(is_one_choice ? 1 : 0);
  const auto b = a ? operand(is_one_choice ? 2 : 1) : std::nullopt;
  if (!a || !b) return std::nullopt;
  return let("uint", is_one_choice ? text("{} ? {} : {}", value(first[0]), *a, *b) : text("{} ^ {}", *a, *b));
}

std::optional<std::string> CodeBlock::loaded_byte_word(std::span<const Expr> four) {
  const Tensor tensor = Tensor::read_by(four.front());
  const Expr position = builder_.offsets().position(four.front());
  if (!is_byte(tensor.type())) return std::nullopt;
  if (std::ranges::count(four, four.front()) == 4)
    return let("uint", text("(uint({}) & 255u) * 0x01010101u", value(four.front())));
  for (size_t i = 0; i < four.size(); ++i) {
    if (Tensor::read_by(four[i]) != tensor || builder_.offsets().position(four[i]) != position + i)
      return std::nullopt;
  }
  return (position % 4).as_int() == 0 ? std::optional(word_at(tensor, position / 4)) : std::nullopt;
}

std::vector<std::string> CodeBlock::words_of(ElementType type, const std::vector<Expr>& values) {
  const int64_t bits = bit_size(type);
  const size_t per_word = std::max<int64_t>(32 / bits, 1);
  std::vector<std::string> words;
  for (size_t first = 0; first < values.size(); first += per_word) {
    // A bit cast must keep the bits of a NaN, which a conversion from float32 could change. It takes the last
    // branch.
    if (is_16_bit_float(type) && values[first].op() != Op::bit_cast) {
      words.push_back(pair_word(type, values[first],
                                first + 1 < values.size() ? values[first + 1] : expr::literal(type, 0)));
    } else if (bits == 32) {
      words.push_back(glsl_to_bits(type, value(values[first])));
    } else if (bits == 64) {
      const std::string pair = let("uvec2", glsl_to_bits(type, value(values[first])));
      words.insert(words.end(), {pair + ".x", pair + ".y"});
    } else if (const auto word = is_byte(type) && first + 4 <= values.size()
                                     ? byte_word(std::span(values).subspan(first, 4))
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

std::string CodeBlock::packed(ElementType type, const std::vector<Expr>& components) {
  const std::vector<std::string> words = words_of(type, components);
  return text("{}({})", word_vector_type(static_cast<int>(words.size())), join(words, ", "));
}

void CodeBlock::check_overflow(const Expr& element, const Expr& is_valid) {
  const Expr checked = expr::select(is_valid, element, 0);
  if (!passes::may_overflow_float16(checked, builder_.storage())) return;
  builder_.use_float16();
  builder_.use_overflow_flag();
  statement(text("note_narrowed({});", value(checked)));
}

void CodeBlock::store_words(const Tensor& tensor, const Expr& first_word,
                            const std::vector<std::string>& words) {
  const int width = std::min(static_cast<int>(words.size()), 4);
  for (size_t first = 0; first < words.size(); first += width) {
    statement(builder_.write(tensor, width, value((first_word + first) / width),
                             assignment_of(std::span(words).subspan(first, width))));
  }
}

void CodeBlock::store_one(const Tensor& tensor, const Expr& position, const Expr& element,
                          const Expr& is_valid) {
  if (is_valid.as_int() == 0) return;
  const ElementType type = builder_.storage().of(tensor).type;
  const int64_t bits = bit_size(type);
  const std::vector<std::string> words = words_of(type, {element});
  const std::string guard = expr::proven(is_valid) ? "" : text("if ({}) ", value(is_valid));
  if (bits >= 32) {
    statement(guard +
              builder_.write(tensor, static_cast<int>(words.size()), value(position), assignment_of(words)));
    return;
  }
  // Another invocation may be writing the other elements in this word, so the element is changed with
  // atomics.
  const std::string shift = value((position % (32 / bits)) * bits);
  statement(guard + builder_.write(tensor, 1, value(position / (32 / bits)), [&](const std::string& word) {
    return text("{{ atomicAnd({0}, ~({2}u << {1})); atomicOr({0}, {3} << {1}); }}", word, shift,
                (1U << bits) - 1, words.front());
  }));
}

void CodeBlock::store(const Tensor& tensor, const std::vector<StoredElement>& components,
                      bool invalid_are_padding) {
  const passes::StorageMap& storage = builder_.storage();
  const ElementType type = storage.of(tensor).type;
  const auto count = static_cast<int64_t>(components.size());
  const Expr first = storage.position(tensor, components.front().index);
  bool is_one_vector = count * bit_size(type) >= 32 && (first % count).as_int() == 0;
  std::vector<Expr> values;
  for (const StoredElement& component : components) {
    is_one_vector = is_one_vector && (invalid_are_padding || expr::proven(component.is_valid)) &&
                    storage.position(tensor, component.index) == first + values.size();
    values.push_back(component.value);
    if (type == ElementType::float16 && !storage.is_result(tensor))
      check_overflow(component.value, component.is_valid);
  }
  if (is_one_vector) {
    store_words(tensor, first * bit_size(type) / 32, words_of(type, values));
    return;
  }
  for (size_t i = 0; i < components.size(); ++i) {
    store_one(tensor, storage.position(tensor, components[i].index), values[i], components[i].is_valid);
  }
}

int EarlyLoads::words() const {
  int count = 0;
  for (const Vector& vector : vectors) count += vector.words;
  return count;
}

int EarlyLoads::words_along(const Expr& axis) const {
  int count = 0;
  for (const Vector& vector : vectors) count += (vector.axes & axis.axes()) != 0 ? vector.words : 0;
  return count;
}

std::string EarlyLoads::function(std::string_view type, std::string_view signature) const {
  std::string members;
  std::vector<std::string> loaded;
  for (const Vector& vector : vectors)
    members += text(" {} {};", word_vector_type(vector.words), loaded.emplace_back(vector.name));
  // GLSL has no empty structs.
  if (loaded.empty()) {
    members = " uint unused;";
    loaded = {"0u"};
  }
  return text("struct {0} {{{1} }};\n{0} {2} {{\n{3}  return {0}({4});\n}}\n", type, members, signature,
              block.code(), join(loaded, ", "));
}

std::unordered_map<Expr, std::string> argument_names(const ir::Indices& arguments,
                                                     const std::vector<std::string>& names) {
  std::unordered_map<Expr, std::string> named;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].op() == Op::axis) named.emplace(arguments[i], names[i]);
  }
  return named;
}

}  // namespace pumice::codegen
