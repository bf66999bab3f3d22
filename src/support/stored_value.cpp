#include "support/stored_value.hpp"

#include <algorithm>
#include <cstring>
#include <mutex>

#include "support/element_type.hpp"
#include "support/fail.hpp"
#include "support/float_format.hpp"
#include "support/parallel.hpp"

namespace pumice {
namespace {

/// Lowering reads single elements of small constants, such as shapes and scales, again and again.
constexpr uint64_t kMostBytesKeptInMemory = 64 << 10;

/// The bits of positive floats are ordered as their values are, so integers can find the largest.
template <class Bits>
FloatRange range_in(ElementType type, std::span<const std::byte> bytes) {
  const auto infinity = static_cast<Bits>(encode_float(type, std::numeric_limits<double>::infinity()));
  Bits largest = 0;
  Bits largest_finite = 0;
  const auto take = [&](size_t index) {
    Bits bits = 0;
    std::memcpy(&bits, bytes.data() + (index * sizeof bits), sizeof bits);
    bits &= std::numeric_limits<Bits>::max();
    largest = std::max(largest, bits);
    largest_finite = std::max(largest_finite, bits < infinity ? bits : Bits{0});
  };
  // At -O2, GCC vectorises only loops of a fixed length.
  constexpr size_t kAtOnce = 64;
  const size_t count = bytes.size() / sizeof(Bits);
  size_t done = 0;
  for (; done + kAtOnce <= count; done += kAtOnce) {
    for (size_t i = 0; i < kAtOnce; ++i) take(done + i);
  }
  for (; done < count; ++done) take(done);
  return {decode_float(type, largest_finite), largest >= infinity};
}

FloatRange range_of_floats(ElementType type, std::span<const std::byte> bytes) {
  ensure(is_float(type) && bit_size(type) >= 16, "the tensor has floats of 16 bits or more");
  if (is_16_bit_float(type)) return range_in<int16_t>(type, bytes);
  return type == ElementType::float32 ? range_in<int32_t>(type, bytes) : range_in<int64_t>(type, bytes);
}

}  // namespace

struct StoredValue::State {
  State(ElementType type, std::vector<int64_t> shape, Snapshot bytes)
      : type(type), shape(std::move(shape)), bytes(std::move(bytes)) {}

  ElementType type;
  std::vector<int64_t> shape;
  Snapshot bytes;
  /// Absent if it is streamed.
  std::optional<Value> in_memory;

  /// Guards the rest.
  std::mutex mutex;
  std::weak_ptr<const SharedBytes> last_read;
  std::optional<Digest> digest;
  std::optional<FloatRange> range;
};

StoredValue::StoredValue(Value in_memory) {
  const auto owner = std::make_shared<const Value>(in_memory);
  state_ = std::make_shared<State>(owner->type(), owner->shape(), SharedBytes{owner->bytes(), owner});
  state_->in_memory = std::move(in_memory);
}

StoredValue::StoredValue(ElementType type, std::vector<int64_t> shape, Snapshot bytes) {
  if (!bytes.is_streamed() || bytes.size() <= kMostBytesKeptInMemory) {
    const SharedBytes read = bytes.read();
    // What is read from a file comes with the rest of its blocks.
    *this = bytes.is_streamed() ? Value::copy_of(type, std::move(shape), read.bytes)
                                : Value(type, std::move(shape), read.bytes, read.owner);
    return;
  }
  if (type == ElementType::string || bytes.size() != byte_count(type, element_count(shape)))
    fail<ArgumentError>("a {} tensor of shape {} cannot be made of {} bytes", type, shape, bytes.size());
  state_ = std::make_shared<State>(type, std::move(shape), std::move(bytes));
}

ElementType StoredValue::type() const { return state_->type; }
const std::vector<int64_t>& StoredValue::shape() const { return state_->shape; }
int64_t StoredValue::size() const { return element_count(shape()); }
const Snapshot& StoredValue::bytes() const { return state_->bytes; }

Value StoredValue::read() const {
  if (const std::optional<Value>& in_memory = state_->in_memory) return *in_memory;
  const std::scoped_lock lock(state_->mutex);
  std::shared_ptr<const SharedBytes> read = state_->last_read.lock();
  if (!read) state_->last_read = read = std::make_shared<const SharedBytes>(bytes().read());
  return {type(), shape(), read->bytes, read};
}

Digest StoredValue::digest() const {
  const std::scoped_lock lock(state_->mutex);
  std::optional<Digest>& known = state_->digest;
  if (!known) known = bytes().digest();
  return *known;
}

FloatRange StoredValue::range() const {
  const std::scoped_lock lock(state_->mutex);
  std::optional<FloatRange>& known = state_->range;
  if (known) return *known;
  std::vector<FloatRange> of_chunks(bytes().chunk_count());
  parallel_for(of_chunks.size(),
               [&](size_t i) { of_chunks[i] = range_of_floats(type(), bytes().read_chunk(i).bytes); });
  FloatRange whole;
  for (const FloatRange& chunk : of_chunks) {
    whole.largest_finite = std::max(whole.largest_finite, chunk.largest_finite);
    whole.has_non_finite |= chunk.has_non_finite;
  }
  return known.emplace(whole);
}

}  // namespace pumice
