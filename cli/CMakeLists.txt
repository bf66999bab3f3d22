pumice_require(cli11 CLI11_FOUND find_package CLI11 2.6 CONFIG QUIET)
pumice_require(nlohmann_json nlohmann_json_FOUND find_package nlohmann_json 3.11 CONFIG QUIET)
pumice_require(miniz miniz_FOUND find_package miniz 3.1 CONFIG QUIET)

add_library(pumice_cli_tensors STATIC compare.cpp divergence.cpp feeds.cpp npy.cpp status_line.cpp tensor_files.cpp
                                      timed_session.cpp tolerance.cpp zip.cpp)
target_link_libraries(pumice_cli_tensors PUBLIC pumice_runtime PRIVATE miniz::miniz)
pumice_precompile(pumice_cli_tensors libraries)

add_executable(pumice_cli main.cpp bench.cpp calibrate.cpp calibration_report.cpp check.cpp compile.cpp
                          compile_target.cpp device_list.cpp devices.cpp doctor.cpp dump.cpp operators.cpp
                          profile.cpp report.cpp run.cpp tune.cpp verify.cpp)
target_link_libraries(pumice_cli PRIVATE pumice_cli_tensors CLI11::CLI11 nlohmann_json::nlohmann_json)
set_target_properties(pumice_cli PROPERTIES OUTPUT_NAME pumice)
# These hold no hot loop, and CLI11 and nlohmann-json take several times as long to compile optimised.
target_compile_options(pumice_cli PRIVATE -O0)
pumice_precompile(pumice_cli commands <nlohmann/json.hpp>)
