#include "schedule/context.hpp"

namespace pumice::schedule {

std::vector<target::MatrixUnit> usable_units(const Kernel& kernel, const Context& context) {
  std::vector<target::MatrixUnit> units = context.model.units_of(context.device);
  std::erase_if(units, [&](const target::MatrixUnit& unit) {
    const bool suits =
        unit.operand_type() == kernel.operand_type ||
        (unit.format.operand == ElementType::float32 && kernel.operand_type != ElementType::int8);
    return !suits || (unit.has_partial_sums && !kernel.may_narrow_sums);
  });
  return units;
}

target::DeviceFacts without_options(target::DeviceFacts device) {
  device.features = device.features.essential();
  device.matrix_units = target::universal_units();
  device.cores.registers_per_invocation = target::Cores().registers_per_invocation;
  return device;
}

}  // namespace pumice::schedule
