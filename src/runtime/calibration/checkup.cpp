#include "runtime/calibration/checkup.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "expr/walk.hpp"
#include "runtime/calibration/device_bench.hpp"
#include "runtime/calibration/kernel_families.hpp"
#include "runtime/calibration/workloads.hpp"
#include "schedule/families.hpp"
#include "support/element_type.hpp"
#include "support/parallel.hpp"
#include "vk/private_api.hpp"

namespace pumice::runtime {
namespace {

using schedule::PerformanceModel;
using schedule::UnitModel;
using target::MatrixUnit;
using enum ElementType;

/// A kernel is timed at a size where it takes this long, so that its start and end count for little.
constexpr double kLongEnough = 1e-3;

struct Timed {
  int64_t slices = 0;
  double seconds = 0;
};

/// Grows symbol 0 until the run is long enough or its tensors are too large.
Timed time_large(const Problem& problem, const Prepared& prepared, int64_t slices, double long_enough) {
  const bool can_grow = problem.graph.inputs.front().size().uses_symbols();
  Timed timed;
  while (timed.seconds < long_enough) {
    const std::optional<double> seconds = prepared.seconds_at({slices});
    if (!seconds) break;
    // A disturbance would end the growth early, so a time that seems long enough is measured again.
    timed = {slices,
             *seconds < long_enough ? *seconds : std::min(*seconds, prepared.seconds_at({slices}).value())};
    if (!can_grow) break;
    slices *= timed.seconds < long_enough / 16 ? 4 : 2;
  }
  return timed;
}

void count_work(const ir::Graph& graph, int64_t slices, Checkup::Kernel& kernel) {
  const auto count = [&](const ir::Shape& shape) { return element_count(ir::evaluate(shape, {&slices, 1})); };
  for (const ir::Tensor& tensor : ir::topological_order(graph.outputs)) {
    if (const auto* sum = tensor.as<ir::Contract>())
      kernel.operations += 2.0 * static_cast<double>(count(tensor.shape()) * count(sum->extents));
    if (tensor.as<ir::Input>() != nullptr || tensor.as<ir::Constant>() != nullptr ||
        tensor == graph.outputs.front())
      kernel.bytes += static_cast<double>(byte_count(tensor.type(), count(tensor.shape())));
  }
}

class Examiner {
 public:
  Examiner(const vk::Device& device, const target::DeviceFacts& facts, const PerformanceModel& model)
      : device_(device), facts_(facts), model_(model), bench_(device, facts, kLongEnough) {}

  void measure_ceilings() {
    const Trial copy{std::make_shared<Problem>(copy_problem(expr::symbol(0, 1 << 22))), model_};
    const Prepared prepared = bench_.prepare({&copy, 1}, INFINITY).front();
    if (!prepared.seconds_at) throw DeviceError(prepared.fault);
    // The copy must outgrow the caches, which hold over 100 MB on some GPUs.
    const auto [vectors, seconds] = time_large(*copy.problem, prepared, 1 << 14, 5 * kLongEnough);
    result_.bytes_per_second = 32.0 * static_cast<double>(vectors) / seconds;

    std::vector<std::optional<ArithmeticKernel>> kernels(facts_.matrix_units.size());
    parallel_for(kernels.size(),
                 [&](size_t i) { kernels[i] = arithmetic_kernel_of(facts_.matrix_units[i]); });
    for (size_t i = 0; i < kernels.size(); ++i) {
      if (kernels[i])
        result_.ceilings.push_back(
            {std::string(facts_.matrix_units[i].name), kernels[i]->operations_per_second()});
    }
  }

  void examine(ElementType type) {
    const std::vector<KernelFamily> families =
        kernel_families(type, layer_width_for(bench_.operations_per_second()));
    std::vector<Trial> trials;
    for (const KernelFamily& family : families) trials.push_back({family.problem, model_});
    const std::vector<Prepared> prepared = bench_.prepare(trials, INFINITY);
    for (size_t i = 0; i < families.size(); ++i) add(families[i], unit_of(prepared[i]), prepared[i]);
    for (size_t i = 0; i < families.size(); ++i) {
      if (families[i].name == "matmul" || families[i].name == "attention")
        examine_other_units(families[i], unit_of(prepared[i]));
    }
  }

  [[nodiscard]] const Checkup& result() const { return result_; }

 private:
  /// Nothing for a unit with a lane layout or one that splits float32, whose instructions are those of plain
  /// cooperative matrices. Nothing either for plain int8 multiply-adds, which a driver would factor out of
  /// the kernel's loop.
  [[nodiscard]] std::optional<ArithmeticKernel> arithmetic_kernel_of(const MatrixUnit& unit) const try {
    if (unit.layout || unit.splits_float32 || (unit.is_universal() && unit.format.operand == int8))
      return std::nullopt;
    return ArithmeticKernel(device_, facts_, unit);
  } catch (const Error&) {
    if (vk::detail::is_lost(device_)) throw;
    return std::nullopt;
  }

  /// A kernel without a matrix unit multiplies in float32.
  [[nodiscard]] double ceiling_of(std::string_view name) const {
    const auto unit = std::ranges::find(facts_.matrix_units, name, &MatrixUnit::name);
    if (unit == facts_.matrix_units.end()) return bench_.operations_per_second();
    const auto same_instructions = std::ranges::find_if(facts_.matrix_units, [&](const MatrixUnit& other) {
      return unit->layout || unit->splits_float32
                 ? other.kind == target::UnitKind::cooperative && other.format == unit->format
                 : other == *unit;
    });
    if (same_instructions == facts_.matrix_units.end()) return INFINITY;
    const auto ceiling =
        std::ranges::find(result_.ceilings, same_instructions->name, &Checkup::Ceiling::unit);
    return ceiling == result_.ceilings.end()
               ? INFINITY
               : ceiling->operations_per_second / (unit->splits_float32 ? 3 : 1);
  }

  [[nodiscard]] std::string unit_of(const Prepared& prepared) const {
    const auto found = std::ranges::find_if(facts_.matrix_units,
                                            [&](const MatrixUnit& unit) { return prepared.uses(unit.name); });
    return found == facts_.matrix_units.end() ? "" : std::string(found->name);
  }

  /// Where the model does not list the unit, the tiles come from the tables of other families.
  [[nodiscard]] PerformanceModel preferring(const MatrixUnit& unit) const {
    PerformanceModel model = model_;
    UnitModel first = std::ranges::count(model.units, unit.name, &UnitModel::unit) > 0
                          ? model.of(unit)
                          : TileLists(TiledKernel::matmul, unit, facts_, model_).default_model();
    // A software driver gets no tiles of GPUs, but all per-invocation units share one template.
    if (first.matmul_tiles.empty() && unit.kind == target::UnitKind::per_invocation)
      first.matmul_tiles = schedule::small_shader_model().of(target::universal_units().back()).matmul_tiles;
    model.units = {std::move(first)};
    for (const MatrixUnit& universal : target::universal_units()) {
      if (universal.name != unit.name) model.units.push_back(model_.of(universal));
    }
    return model;
  }

  void examine_other_units(const KernelFamily& family, const std::string& examined) {
    std::vector<MatrixUnit> units = facts_.matrix_units;
    std::erase_if(units, [&](const MatrixUnit& unit) {
      return unit.operand_type() != family.problem->type || unit.name == examined;
    });
    std::vector<Trial> trials;
    for (const MatrixUnit& unit : units) trials.push_back({family.problem, preferring(unit)});
    const std::vector<Prepared> prepared = bench_.prepare(trials, INFINITY);
    for (size_t i = 0; i < units.size(); ++i) {
      // Another unit takes over from one that has no tile for this kernel. A trial that failed to
      // compile lists no kernels.
      if (prepared[i].kernels.empty() || prepared[i].uses(units[i].name))
        add(family, std::string(units[i].name), prepared[i]);
    }
  }

  void add(const KernelFamily& family, std::string unit, const Prepared& prepared) {
    const Problem& problem = *family.problem;
    Checkup::Kernel& kernel = result_.kernels.emplace_back(
        Checkup::Kernel{family.name, problem.type, std::move(unit), prepared.fault, prepared.is_wrong});
    kernel.registers = prepared.registers;
    kernel.spills = prepared.spills;
    if (!prepared.seconds_at) return;
    const auto [slices, seconds] =
        time_large(problem, prepared, std::bit_floor<uint64_t>(problem.checked_at.front()), kLongEnough);
    if (slices == 0) return;
    kernel.seconds = seconds;
    count_work(problem.graph, slices, kernel);
    const double for_memory = kernel.bytes / result_.bytes_per_second;
    const double for_arithmetic = kernel.operations / ceiling_of(kernel.unit);
    kernel.is_bound_by_memory = for_memory >= for_arithmetic;
    kernel.share_of_ceiling = std::max(for_memory, for_arithmetic) / seconds;
  }

  const vk::Device& device_;
  const target::DeviceFacts& facts_;
  const PerformanceModel& model_;
  DeviceBench bench_;
  Checkup result_;
};

}  // namespace

Checkup check_up(const vk::Device& device, const target::DeviceFacts& facts, PerformanceModel model,
                 const Progress& progress) {
  const auto report = [&](const std::string& task) {
    if (progress) progress(task, 0, 0);
  };
  model.cores = facts.cores;
  report("measuring the ceilings");
  Examiner examiner(device, facts, model);
  examiner.measure_ceilings();
  for (const ElementType type : {float32, float16, int8}) {
    report(text("checking the {} kernels", type));
    examiner.examine(type);
  }
  report("");
  return examiner.result();
}

}  // namespace pumice::runtime
