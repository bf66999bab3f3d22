#include "support/precision.hpp"

#include "support/fail.hpp"

namespace pumice {

std::string_view precision_name(Precision precision) {
  return precision == Precision::fp16 ? "fp16" : "model";
}

std::optional<Precision> find_precision(std::string_view name) {
  for (const Precision precision : {Precision::model, Precision::fp16}) {
    if (name == precision_name(precision)) return precision;
  }
  return std::nullopt;
}

Precision precision_named(std::string_view name, std::string_view source) {
  if (const auto precision = find_precision(name)) return *precision;
  fail<ArgumentError>("{} is {}; use 'fp16', or 'model' for the model's own types", source, quote(name));
}

}  // namespace pumice
