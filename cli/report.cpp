#include "report.hpp"

#include <iostream>
#include <nlohmann/json.hpp>

namespace pumice::cli {

void print_line(std::string_view line) { std::cout << line << '\n' << std::flush; }

void print_json(const Json& result) {
  // Names from a model need not be UTF-8, and escaping the rest keeps them from steering a terminal.
  print_line(result.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace));
}

void print_error(std::string_view message) { std::cerr << "pumice: " << message << '\n'; }

}  // namespace pumice::cli
