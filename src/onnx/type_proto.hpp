// ONNX's ValueInfoProto and TypeProto: what a graph declares about its inputs and outputs.
#pragma once

#include "onnx/model.hpp"
#include "onnx/wire.hpp"

namespace pumice::onnx {

Declaration parse_declaration(wire::Bytes message);

/// The type as ONNX spells it, such as "seq(map(int64,tensor(float)))".
std::string onnx_type_name(const ValueInfo& info);

/// The type as Pumice's messages spell it, such as "float32" or "seq(map(int64,float32))".
std::string describe_type(const ValueInfo& info);

/// The type of a value in the form of a model's declaration, with the name and the shape left empty.
ValueInfo type_of(const Value& value);

}  // namespace pumice::onnx
