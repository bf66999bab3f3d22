# Each folder here tests the layer of the same name, as the program NAME_tests. CTest leaves out the tests
# whose names begin with Slowly.

set(PUMICE_TESTS_LEFT_OUT "*.Slowly*" CACHE STRING "GoogleTest patterns that ctest skips, between colons")

# The runtime's tests take longer than all others together, so they run as shards, side by side.
function(pumice_add_shards layer)
  set(count 1)
  if(layer STREQUAL runtime)
    set(count 8)
  endif()
  foreach(shard RANGE 1 ${count})
    math(EXPR index "${shard} - 1")
    add_test(NAME ${layer}_${shard} COMMAND ${layer}_tests --gtest_filter=-${PUMICE_TESTS_LEFT_OUT})
    set_tests_properties(${layer}_${shard} PROPERTIES
      LABELS unit COST ${count} ENVIRONMENT "GTEST_TOTAL_SHARDS=${count};GTEST_SHARD_INDEX=${index}")
  endforeach()
endfunction()

add_custom_target(unit_tests)
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
foreach(layer IN LISTS entries)
  file(GLOB sources CONFIGURE_DEPENDS ${layer}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "_${PUMICE_OTHER_SYSTEM}(_test)?\\.cpp$")
  if(sources AND TARGET pumice_${layer})
    add_executable(${layer}_tests ${sources})
    # Unoptimised test code halves the build time, and runs as fast: the work is in the library.
    pumice_leave_unoptimised(${layer}_tests)
    pumice_precompile(${layer}_tests tests <gtest/gtest.h>)
    target_include_directories(${layer}_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
    target_link_libraries(${layer}_tests PRIVATE pumice_${layer} pumice_dep_googletest)
    pumice_add_shards(${layer})
    add_dependencies(unit_tests ${layer}_tests)
  endif()
endforeach()

add_library(pool_module MODULE pool_module.cpp)
target_link_libraries(pool_module PRIVATE pumice_support)
# An exported instance of a standard template could keep the module loaded, whatever the pool does.
pumice_export_only(pool_module use_the_pool)
add_dependencies(support_tests pool_module)
set_property(SOURCE support/thread_pool_test.cpp
             PROPERTY COMPILE_DEFINITIONS PUMICE_POOL_MODULE="$<TARGET_FILE:pool_module>")

target_include_directories(cli_tensors_tests PRIVATE ${PROJECT_SOURCE_DIR}/cli)
if(TARGET vk_tests)
  # These tests read device lists as the program does.
  target_sources(vk_tests PRIVATE ${PROJECT_SOURCE_DIR}/cli/device_list.cpp)
  target_include_directories(vk_tests PRIVATE ${PROJECT_SOURCE_DIR}/cli)
  target_link_libraries(vk_tests PRIVATE pumice_dep_vulkan-headers pumice_dep_nlohmann_json)
  set_property(SOURCE vk/listed_devices_test.cpp
               PROPERTY COMPILE_DEFINITIONS PUMICE_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
  add_library(loaderless_driver MODULE loaderless_driver.cpp)
  add_dependencies(vk_tests loaderless_driver)
  set_property(SOURCE vk/loader_test.cpp
               PROPERTY COMPILE_DEFINITIONS PUMICE_LOADERLESS_DRIVER="$<TARGET_FILE:loaderless_driver>")
endif()
if(TARGET runtime_tests)
  target_sources(runtime_tests PRIVATE vk/disguise.cpp vk/spy.cpp)
  target_link_libraries(runtime_tests PRIVATE pumice_dep_vulkan-headers)
  # The SPIR-V that the tests make is the same on every system, so it is enough to validate it where that is installed.
  if(NOT CMAKE_CROSSCOMPILING)
    find_library(PUMICE_SPIRV_TOOLS SPIRV-Tools-shared)
    find_path(PUMICE_SPIRV_TOOLS_INCLUDE spirv-tools/libspirv.h)
  endif()
  if(PUMICE_SPIRV_TOOLS AND PUMICE_SPIRV_TOOLS_INCLUDE)
    target_include_directories(runtime_tests SYSTEM PRIVATE ${PUMICE_SPIRV_TOOLS_INCLUDE})
    target_link_libraries(runtime_tests PRIVATE ${PUMICE_SPIRV_TOOLS})
    set_property(SOURCE runtime/device_facts_test.cpp PROPERTY COMPILE_DEFINITIONS PUMICE_HAS_SPIRV_TOOLS)
  endif()
  if(PUMICE_IS_ELF)
    # Lets a test fail our own calls of operator new, and not the driver's.
    target_link_options(runtime_tests PRIVATE LINKER:--wrap=_Znwm)
    # conda-forge's SPIRV-Tools needs a newer libstdc++ than the compiler's, and finds it beside itself.
    target_link_options(runtime_tests PRIVATE LINKER:--allow-shlib-undefined)
  else()
    set_property(SOURCE runtime/host_memory_test.cpp PROPERTY HEADER_FILE_ONLY ON)
  endif()
endif()
