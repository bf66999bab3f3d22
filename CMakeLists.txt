cmake_minimum_required(VERSION 3.25)
project(pumice VERSION 0.1.0 LANGUAGES CXX)

option(PUMICE_BUILD_TESTS "Build the C++ tests, examples and benchmarks" OFF)
option(PUMICE_BUILD_PYTHON "Build the Python package" OFF)
option(PUMICE_FETCH_MISSING "Fetch pinned versions of the libraries that are not found" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)

include(cmake/dependencies.cmake)
include(cmake/layers.cmake)

# Each layer may include only the layers that it names here, directly or through them.
pumice_layer(support)
pumice_layer(vk support)
pumice_layer(expr support)
pumice_layer(ir expr)
pumice_layer(eval ir)
pumice_layer(onnx eval)
pumice_layer(passes eval)
pumice_layer(codegen passes)
pumice_layer(plan codegen)
pumice_layer(runtime plan onnx vk)

add_library(pumice::pumice ALIAS pumice_runtime)

add_subdirectory(cli)

if(PUMICE_BUILD_PYTHON)
  add_subdirectory(python)
endif()

if(PUMICE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  include(cmake/programs.cmake)
endif()
