// A shared library that uses the thread pool, for the test that unloads it.
#include "support/parallel.hpp"

extern "C" [[gnu::visibility("default")]] void use_the_pool() {
  pumice::parallel_for(100, [](size_t) {});
}
