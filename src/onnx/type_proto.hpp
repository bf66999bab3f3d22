// ONNX's ValueInfoProto and TypeProto: what a graph declares about its inputs and outputs.
#pragma once

#include "onnx/model.hpp"
#include "onnx/wire.hpp"

namespace pumice::onnx {

Declaration parse_declaration(wire::Bytes message);

/// The type as ONNX spells it, such as "seq(map(int64,tensor(float)))".
std::string onnx_type_name(const ValueInfo& info);

/// The type as messages give it, such as "float32" or "seq(map(int64,float32))".
std::string describe_type(const ValueInfo& info);

/// What a model would declare about this value, apart from its name and shape.
ValueInfo type_of(const Value& value);

}  // namespace pumice::onnx
