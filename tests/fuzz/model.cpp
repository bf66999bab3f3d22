// Reads any bytes as a model, checks and lowers it, and runs it on the evaluator for a moment. Any error is
// fine but an InternalError.
#include <pumice/session.hpp>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <random>

#include "onnx/wire.hpp"
#include "support/element_type.hpp"
#include "support/float_format.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" size_t LLVMFuzzerMutate(std::byte* data, size_t size, size_t most);

namespace pumice {
namespace {

using Buffer = std::vector<std::byte>;
namespace wire = onnx::wire;

/// Larger allocations fail, as on a small machine, so that no input takes long.
constexpr size_t kMostBytes = 4 << 20;
thread_local bool is_running = false;

Value made_up(const ValueInfo& input) {
  std::vector<int64_t> shape;
  for (const Dimension& axis : input.shape.value_or(std::vector<Dimension>()))
    shape.push_back(axis.size.value_or(3));
  const int64_t count = element_count(shape);
  if (input.type == ElementType::string) return {shape, std::vector<std::string>(count, "a b")};
  Buffer bytes(byte_count(input.type, count));
  for (int64_t i = 0; i < count; ++i)
    set_element_bits(input.type, bytes, i, is_float(input.type) ? encode_float(input.type, 0.5) : 1);
  return adopt_bytes(input.type, shape, std::move(bytes));
}

void load_and_run(wire::Bytes model) {
  Session session(model, {.device = "reference"});
  Feeds feeds;
  for (const ValueInfo& input : session.inputs()) {
    const Value tensor = made_up(input);
    feeds.emplace(input.name,
                  input.kind == ValueKind::sequence ? Value::sequence(input.type, {tensor, tensor}) : tensor);
  }
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(50);
  session.run(feeds, {}, {.is_cancelled = [&] { return std::chrono::steady_clock::now() > deadline; }});
}

/// Changes one field at some depth, and mends the lengths around it. Changing bytes alone seldom gets past
/// the reader.
class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  Buffer mutated(wire::Bytes message, int depth = 0) {
    const std::vector<wire::Field> fields = fields_of(message);
    // Short names often parse as messages by chance.
    if (fields.empty() || depth > 16 || (message.size() < 16 && one_in(4))) return mutated_bytes(message);
    const size_t chosen = choose(fields);
    Buffer result;
    for (size_t index = 0; index < fields.size(); ++index) {
      if (index != chosen) {
        write(fields[index], result);
      } else if (one_in(16)) {
        for (uint64_t copies = 2 * (random_() % 2); copies > 0; --copies) write(fields[index], result);
      } else {
        write_mutated(fields[index], depth, result);
      }
    }
    return result;
  }

  bool one_in(unsigned count) { return random_() % count == 0; }

 private:
  static std::vector<wire::Field> fields_of(wire::Bytes message) {
    std::vector<wire::Field> fields;
    try {
      for (const wire::Field& field : wire::Fields(message)) fields.push_back(field);
    } catch (const ModelError&) {
      fields.clear();
    }
    return fields;
  }

  /// Longer fields hold more that can change, but must not take all the turns.
  size_t choose(const std::vector<wire::Field>& fields) {
    std::vector<double> weights;
    weights.reserve(fields.size());
    for (const wire::Field& field : fields)
      weights.push_back(std::min<double>(static_cast<double>(field.raw().size()) + 4, 64));
    return std::discrete_distribution<size_t>(weights.begin(), weights.end())(random_);
  }

  static void write(const wire::Field& field, Buffer& message) { wire::write_field(message, field); }

  void write_mutated(const wire::Field& field, int depth, Buffer& message) {
    if (field.encoding() == wire::Encoding::varint)
      return wire::write_integer(message, field.number(), integer());
    Buffer payload = field.encoding() == wire::Encoding::delimited ? mutated(field.raw(), depth + 1)
                                                                   : mutated_bytes(field.raw());
    if (field.encoding() != wire::Encoding::delimited) payload.resize(field.raw().size());
    write({field.number(), field.encoding(), payload}, message);
  }

  int64_t integer() {
    if (!one_in(4)) return static_cast<int64_t>(random_() % (one_in(2) ? 6 : 28)) - 2;
    const uint64_t edge = (uint64_t{1} << (random_() % 64)) - (random_() % 2);
    return static_cast<int64_t>(one_in(3) ? -edge : edge);
  }

  Buffer mutated_bytes(wire::Bytes bytes) {
    Buffer result(bytes.begin(), bytes.end());
    if (!result.empty() && result.size() % sizeof(int64_t) == 0 && one_in(2)) {
      const int64_t element = integer();
      const size_t at = random_() % (result.size() / sizeof element) * sizeof element;
      std::ranges::copy(std::as_bytes(std::span(&element, 1)), &result[at]);
      return result;
    }
    result.resize(bytes.size() + (bytes.empty() || one_in(2) ? 16 : 0));
    result.resize(LLVMFuzzerMutate(result.data(), bytes.size(), result.size()));
    return result;
  }

  std::mt19937_64 random_;
};

}  // namespace
}  // namespace pumice

void* operator new(size_t size) {
  // libFuzzer's own tables are larger, and are made between the runs.
  void* memory = size > pumice::kMostBytes && pumice::is_running ? nullptr : std::malloc(size);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept { return std::malloc(size); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names
extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, size_t size) {
  pumice::is_running = true;
  try {
    pumice::load_and_run({data, size});
  } catch (const pumice::InternalError&) {
    throw;
  } catch (const pumice::Error&) {   // NOLINT(bugprone-empty-catch): a refusal is a right answer.
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
  }
  pumice::is_running = false;
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(std::byte* data, size_t size, size_t most, unsigned seed) {
  pumice::Mutator mutator(seed);
  if (mutator.one_in(10)) return LLVMFuzzerMutate(data, size, most);
  const pumice::Buffer result = mutator.mutated({data, size});
  if (result.size() > most) return size;
  std::ranges::copy(result, data);
  return result.size();
}
// NOLINTEND(readability-identifier-naming)
