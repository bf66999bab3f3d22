// Throwing the typed errors with a formatted message.
#pragma once

#include <pumice/error.hpp>

#include "support/format.hpp"

namespace pumice {

/// `fail<ModelError>("axis {} is out of range", axis)`. A message starts in lower case, names the cause,
/// and where the user can do something, the remedy.
template <class ErrorType, class... Args>
[[noreturn]] void fail(FormatString<Args...> pattern, const Args&... arguments) {
  throw ErrorType(text(pattern, arguments...));
}

/// Guards an invariant of Pumice's own; it stays on in release builds.
inline void ensure(bool holds, const char* invariant) {
  if (!holds) fail<InternalError>("internal error, please report it: expected that {}", invariant);
}

}  // namespace pumice
