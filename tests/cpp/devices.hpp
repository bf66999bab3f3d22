// Invented devices, for the tests of the compiler.
#pragma once

#include <algorithm>

#include "target/device_facts.hpp"

namespace pumice::testing {

inline target::MatrixUnit unit_named(std::string_view name) {
  return *std::ranges::find(target::matrix_units(), name, &target::MatrixUnit::name);
}

inline target::MatrixUnit cooperative_unit(target::Mnk shape, int subgroup_size = 32,
                                           ElementType operand = ElementType::float16) {
  target::MatrixUnit unit = *std::ranges::find_if(target::matrix_units(), [&](const target::MatrixUnit& row) {
    return row.kind == target::UnitKind::cooperative && row.operand_type() == operand;
  });
  unit.shape = shape;
  unit.worker_size = subgroup_size;
  return unit;
}

/// A large GPU, which has these matrix units besides the universal ones.
inline target::DeviceFacts large_gpu(const std::vector<target::MatrixUnit>& units = {}) {
  target::DeviceFacts device{.limits = {.workgroup_size = 1024,
                                        .shared_bytes = 49152,
                                        .storage_buffers = 31,
                                        .binding_bytes = int64_t{1} << 32},
                             .features = {.subgroup_shuffle = true},
                             .cores = {.count = 132},
                             .subgroup_size = 32};
  device.matrix_units.insert(device.matrix_units.begin(), units.begin(), units.end());
  return device;
}

}  // namespace pumice::testing
