// Writes small ONNX messages for tests. The field numbers are those of onnx.proto.
#pragma once

#include <gtest/gtest.h>

#include "onnx/reader.hpp"
#include "onnx/wire.hpp"
#include "test_support.hpp"

namespace pumice::onnx::test {

class Message {
 public:
  Message& add(uint64_t field, int64_t value) {
    wire::write_integer(bytes_, field, value);
    return *this;
  }
  Message& add(uint64_t field, wire::Bytes value) {
    wire::write_bytes(bytes_, field, value);
    return *this;
  }
  Message& add(uint64_t field, std::string_view value) { return add(field, std::as_bytes(std::span(value))); }
  Message& add(uint64_t field, const Message& value) { return add(field, value.bytes()); }
  template <class T>
  Message& add_each(uint64_t field, const std::vector<T>& values) {
    for (const T& value : values) add(field, value);
    return *this;
  }

  [[nodiscard]] wire::Bytes bytes() const { return bytes_; }

 private:
  std::vector<std::byte> bytes_;
};

using Names = std::vector<std::string>;
using Messages = std::vector<Message>;
using Sizes = std::vector<int64_t>;

inline constexpr int64_t kFloat = 1;
inline constexpr int64_t kInt64 = 7;
inline constexpr int64_t kComplex64 = 14;

/// A TensorProto that has no data yet.
inline Message tensor(std::string_view name, int64_t type, const Sizes& shape) {
  return Message().add_each(1, shape).add(2, type).add(8, name);
}

template <class T>
Message raw_tensor(std::string_view name, const Sizes& shape, const std::vector<T>& elements) {
  return tensor(name, static_cast<int64_t>(element_type_of<T>()), shape)
      .add(9, std::as_bytes(std::span(elements)));
}

/// A negative size stands for a dynamic axis named "n".
inline Message declared(std::string_view name, int64_t type = kFloat, const Sizes& sizes = {2}) {
  Message shape;
  for (const int64_t size : sizes) shape.add(1, size < 0 ? Message().add(2, "n") : Message().add(1, size));
  return Message().add(1, name).add(2, Message().add(1, Message().add(1, type).add(2, shape)));
}

inline Message attribute(std::string_view name, int64_t value) {
  return Message().add(1, name).add(3, value);
}
inline Message attribute(std::string_view name, std::string_view value) {
  return Message().add(1, name).add(4, value);
}
inline Message attribute(std::string_view name, const Sizes& values) {
  return Message().add(1, name).add_each(8, values);
}
inline Message graph_attribute(std::string_view name, const Message& graph) {
  return Message().add(1, name).add(6, graph);
}

inline Message node(std::string_view op_type, const Names& inputs, const Names& outputs,
                    const Messages& attributes = {}) {
  return Message().add_each(1, inputs).add_each(2, outputs).add(4, op_type).add_each(5, attributes);
}

inline Message graph(const Messages& nodes, const Messages& inputs, const Messages& outputs,
                     const Messages& initializers = {}) {
  return Message().add_each(1, nodes).add_each(5, initializers).add_each(11, inputs).add_each(12, outputs);
}

inline Message opset(std::string_view domain, int64_t version) {
  return Message().add(1, domain).add(2, version);
}

inline Message model(const Message& graph, int64_t version = 18) {
  return Message().add(1, 8).add(7, graph).add(8, opset("", version));
}

/// Expects `action` to throw an ErrorType whose message has each of `parts`.
template <class ErrorType, class Action>
void expect_error(const Action& action, const Names& parts) {
  for (const std::string& part : parts) EXPECT_FAILS(ErrorType, part, action());
}

}  // namespace pumice::onnx::test
