// Results go to the standard output, and errors to the standard error.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "support/format.hpp"

namespace pumice::cli {

using Json = nlohmann::ordered_json;

void print_line(std::string_view line);
void print_json(const Json& result);
void print_error(std::string_view message);

template <class... Args>
void print(FormatString<Args...> pattern, const Args&... arguments) {
  print_line(text(pattern, arguments...));
}

}  // namespace pumice::cli
