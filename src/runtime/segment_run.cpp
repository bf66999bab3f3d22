#include "runtime/segment_run.hpp"

#include <algorithm>

#include "support/element_type.hpp"
#include "support/fail.hpp"

namespace pumice::runtime {

void SegmentRun::finish() const {
  wait();
  if (const ir::DataCheck* check = failed_check()) throw ArgumentError(check->message);
  if (broke_an_assumption())
    fail<ArgumentError>("a sequence has padding, which this kind of run cannot take");
}

const ir::DataCheck* SegmentRun::failed_check() const {
  const std::vector<ir::DataCheck>& checks = segment().graph.checks;
  for (size_t i = 0; i < checks.size(); ++i) {
    if (element_as_int(result(first_check() + i), 0) != 0) return &checks[i];
  }
  return nullptr;
}

bool SegmentRun::broke_an_assumption() const {
  if (lowering_->appends.empty()) return false;
  for (size_t i = first_check() + segment().graph.checks.size();
       i < lowering_->loaded->program.results.size(); ++i) {
    if (element_as_int(result(i), 0) != 0) return true;
  }
  return false;
}

std::vector<size_t> SegmentRun::overflows() const {
  if (!run_ || lowering_->loaded->program.overflow_checks.empty()) return {};
  return run_->finish().overflows();
}

void SegmentRun::restore_inputs(onnx::Scope& scope) const {
  for (size_t i = 0; i < segment().inputs.size(); ++i) {
    const onnx::SegmentInput& input = segment().inputs[i];
    if (input.source != onnx::SegmentInput::Source::operand) continue;
    const onnx::Operand* held = scope.find(input.name);
    if (held != nullptr && held->on_host() == nullptr) continue;
    // A value that is still in the scope may be a feed under another name, which a host operator passed on.
    onnx::Operand restored = held != nullptr ? *held : onnx::Operand{Value::none()};
    restored.content = run_.value().finish().input(i);
    scope.set(input.name, std::move(restored));
  }
}

std::optional<size_t> SegmentRun::position_of(const std::string& output) const {
  const auto found = std::ranges::find(segment().outputs, output);
  return found == segment().outputs.end() ? std::nullopt
                                          : std::optional<size_t>(found - segment().outputs.begin());
}

}  // namespace pumice::runtime
