#include "schedule/model_table.hpp"

#include <algorithm>
#include <set>
#include <sstream>

#include "support/fail.hpp"

namespace pumice::schedule {
namespace {

/// Calls `visit` with the name of each setting, its field, and its least value.
template <class Model, class Visit>
void visit_settings(Model& model, const Visit& visit) {
  visit("cores", model.cores.count, 1);
  visit("registers-per-core", model.cores.registers, 1);
  visit("register-budget", model.cores.registers_per_invocation, 1);
  visit("resident-invocations", model.cores.resident_invocations, 1);
  visit("resident-workgroups", model.cores.resident_workgroups, 1);
  visit("subgroup-size", model.subgroup_size, 1);
  visit("tolerated-spills", model.tolerated_spills, 0);
  visit("fewest-subgroups", model.fewest_subgroups, 0);
  visit("unrolled-iterations", model.most_unrolled_iterations, 0);
  visit("int8-activation-rows", model.int8_activation_rows, 0);
  visit("truncates-sums", model.truncates_sums, 0);
  visit("winograd-channels", model.winograd_channels, 0);
}

std::istringstream stream_of(std::string_view characters) {
  std::istringstream stream{std::string(characters)};
  stream.imbue(std::locale::classic());
  return stream;
}

class TableReader {
 public:
  explicit TableReader(const FindTable& find) : find_(find) {}

  void read(std::string_view table) {
    std::istringstream lines = stream_of(table);
    for (std::string line; std::getline(lines, line);) {
      words_ = stream_of(line.substr(0, line.find('#')));
      line_ = line;
      if (std::string keyword; words_ >> keyword) read_line(keyword);
    }
  }

  [[nodiscard]] const PerformanceModel& model() const { return model_; }

 private:
  void require(bool is_met) const {
    if (!is_met) fail<ArgumentError>("a table of tiles has the faulty line {}", quote(line_));
  }

  int number(int least, int most = INT32_MAX) {
    int value = 0;
    require(words_ >> value && value >= least && value <= most);
    return value;
  }

  Mnk extents() {
    constexpr int kLargest = 256;
    Mnk sizes;
    for (int* size : {&sizes.m, &sizes.n, &sizes.k}) {
      if (size != &sizes.m) require(words_.get() == 'x');
      *size = number(1, kLargest);
    }
    return sizes;
  }

  ListedTile listed_tile() {
    ListedTile listed{{.workers = extents(), .fragments = extents(), .stages = number(0, 2)}};
    for (std::string flag; words_ >> flag;) {
      if (flag == "=") {
        listed.measured = Cycles{number(1), number(0), number(0), number(0), number(0)};
        continue;
      }
      require(flag == "lean" || flag == "streams-b" || flag == "split");
      listed.tile.is_lean |= flag == "lean";
      listed.tile.streams_b |= flag == "streams-b";
      listed.may_split |= flag == "split";
    }
    return listed;
  }

  std::string rest_of_line() {
    std::string rest;
    std::getline(words_ >> std::ws, rest);
    return rest.substr(0, rest.find_last_not_of(' ') + 1);
  }

  void read_line(const std::string& keyword) {
    if (keyword == "unit" && !follows_a_unit_) first_open_unit_ = model_.units.size();
    follows_a_unit_ = keyword == "unit";
    const std::span<UnitModel> open = std::span(model_.units).subspan(first_open_unit_);
    if (keyword == "unit") {
      std::string name = rest_of_line();
      if (std::ranges::count(model_.units, name, &UnitModel::unit) == 0)
        model_.units.push_back({std::move(name)});
    } else if (keyword == "matmul" || keyword == "attention") {
      const ListedTile tile = listed_tile();
      for (UnitModel& unit : open)
        (keyword == "matmul" ? unit.matmul_tiles : unit.attention_tiles).push_back(tile);
    } else if (keyword == "merge") {
      const std::pair costs{number(0), number(1)};
      for (UnitModel& unit : open) std::tie(unit.merge.cycles, unit.merge.bytes_per_cycle) = costs;
    } else if (keyword == "include") {
      require(find_ != nullptr);
      read(find_(rest_of_line()));
    } else {
      read_setting(keyword);
    }
  }

  void read_setting(const std::string& keyword) {
    bool is_known = false;
    visit_settings(model_, [&](std::string_view name, int& field, int least) {
      if (name != keyword) return;
      is_known = true;
      if (const int value = number(least); given_.insert(keyword).second) field = value;
    });
    require(is_known);
  }

  const FindTable& find_;
  PerformanceModel model_;
  std::string line_;
  std::istringstream words_;
  /// The settings that have a value already.
  std::set<std::string> given_;
  /// A line of tiles applies to the units from this one on.
  size_t first_open_unit_ = 0;
  bool follows_a_unit_ = false;
};

std::string lines_of(std::string_view keyword, const std::vector<ListedTile>& tiles) {
  std::string lines;
  for (const auto& [tile, may_split, cycles] : tiles) {
    lines += text("{} {}{}", keyword, to_string(tile), may_split ? " split" : "");
    if (cycles) {
      lines += text(" = {} {} {} {} {}", cycles->resident, cycles->step_busy, cycles->step_alone,
                    cycles->ends_busy, cycles->ends_alone);
    }
    lines += '\n';
  }
  return lines;
}

}  // namespace

PerformanceModel parse_table(std::string_view table, const FindTable& find) {
  TableReader reader(find);
  reader.read(table);
  return reader.model();
}

std::string to_table(const PerformanceModel& model) {
  std::string table;
  visit_settings(model,
                 [&](std::string_view name, int value, int) { table += text("{} {}\n", name, value); });
  for (const UnitModel& unit : model.units) {
    table += text("\nunit {}\nmerge {} {}\n{}{}", unit.unit, unit.merge.cycles, unit.merge.bytes_per_cycle,
                  lines_of("matmul", unit.matmul_tiles), lines_of("attention", unit.attention_tiles));
  }
  return table;
}

std::string to_string(const Tile& tile) {
  const auto extents = [](const Mnk& sizes) { return text("{}x{}x{}", sizes.m, sizes.n, sizes.k); };
  return text("{} {} {}{}{}", extents(tile.workers), extents(tile.fragments), tile.stages,
              tile.is_lean ? " lean" : "", tile.streams_b ? " streams-b" : "");
}

}  // namespace pumice::schedule
