pumice_require(cli11 CLI11_FOUND find_package CLI11 2.4 CONFIG QUIET)
pumice_require(nlohmann_json nlohmann_json_FOUND find_package nlohmann_json 3.11 CONFIG QUIET)
pumice_require(zlib ZLIB_FOUND find_package ZLIB 1.2.9 QUIET)

# These hold no hot loop, and CLI11 and nlohmann-json take several times as long to compile optimised.
set(commands main.cpp bench.cpp check.cpp devices.cpp report.cpp run.cpp verify.cpp)
set_source_files_properties(${commands} PROPERTIES COMPILE_OPTIONS -O0)

add_executable(pumice_cli ${commands} compare.cpp feeds.cpp npy.cpp tensor_files.cpp zip.cpp)
target_link_libraries(pumice_cli PRIVATE pumice_runtime CLI11::CLI11 nlohmann_json::nlohmann_json ZLIB::ZLIB)
set_target_properties(pumice_cli PROPERTIES OUTPUT_NAME pumice)
