#include "onnx/node_view.hpp"

#include <algorithm>

namespace pumice::onnx {

std::string NodeView::identify() const {
  return text("{} (opset {}) at node {}", quote(qualified_name(node_.domain, node_.op_type)), node_.opset,
              quote(label(node_)));
}

std::string_view NodeView::input_name(size_t position) const {
  return signature_.inputs.at(std::min(position, signature_.inputs.size() - 1)).name;
}

int64_t NodeView::integer(std::string_view name, int64_t fallback) const { return attribute(name, fallback); }

int64_t NodeView::count(std::string_view name, int64_t fallback) const {
  const int64_t value = integer(name, fallback);
  if (value < 1 || value > INT32_MAX)
    fail<ModelError>("its attribute {} is {}, but must be from 1 to {}", name, value, INT32_MAX);
  return value;
}

bool NodeView::flag(std::string_view name, bool fallback) const {
  return integer(name, fallback ? 1 : 0) != 0;
}

double NodeView::real(std::string_view name, float fallback) const { return attribute(name, fallback); }

std::string NodeView::string(std::string_view name, std::string_view fallback) const {
  return attribute(name, std::string(fallback));
}

std::vector<int64_t> NodeView::integers(std::string_view name, const std::vector<int64_t>& fallback) const {
  return attribute(name, fallback);
}

const Graph& NodeView::subgraph(std::string_view name) const {
  return *attribute<std::shared_ptr<const Graph>>(name);
}

void rethrow_at(const std::string& where, bool depends_on_inputs) {
  try {
    throw;
  } catch (const CancelledError&) {
    throw;
  } catch (const UnsupportedError& error) {
    fail<UnsupportedError>("{}: {}", where, error.what());
  } catch (const InternalError& error) {
    fail<InternalError>("{}: {}", where, error.what());
  } catch (const DeviceError& error) {
    fail<DeviceError>("{}: {}", where, error.what());
  } catch (const ModelError& error) {
    if (!depends_on_inputs) fail<ModelError>("{}: {}", where, error.what());
    fail<ArgumentError>("{}: {}; check the shapes and values of the model's inputs", where, error.what());
  } catch (const Error& error) {
    fail<ArgumentError>("{}: {}", where, error.what());
  }
}

}  // namespace pumice::onnx
