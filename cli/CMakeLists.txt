# The command's code is part of libpumice, and its program only starts that.
add_library(pumice_cli_tensors STATIC compare.cpp decoder_inputs.cpp divergence.cpp feeds.cpp made_up.cpp npy.cpp
                                      status_line.cpp tensor_files.cpp timed_session.cpp tolerance.cpp zip.cpp)
target_link_libraries(pumice_cli_tensors PUBLIC pumice_generate PRIVATE pumice_dep_zlib)
pumice_precompile(pumice_cli_tensors libraries)
pumice_add_to_library(pumice_cli_tensors)

add_library(pumice_commands STATIC main.cpp bench.cpp calibrate.cpp calibration_report.cpp check.cpp compile.cpp
                                   compile_target.cpp device_list.cpp devices.cpp doctor.cpp dump.cpp model_folder.cpp
                                   operators.cpp profile.cpp report.cpp run.cpp tune.cpp verify.cpp)
target_link_libraries(pumice_commands PRIVATE pumice_cli_tensors pumice_dep_cli11 pumice_dep_nlohmann_json)
pumice_leave_unoptimised(pumice_commands)
pumice_precompile(pumice_commands commands <nlohmann/json.hpp>)
pumice_add_to_library(pumice_commands)

add_executable(pumice_cli launcher.c)
pumice_link_library(pumice_cli)
# MSVC would give the program's debug database, and its import library, the names of the DLL's.
set_target_properties(pumice_cli PROPERTIES OUTPUT_NAME pumice PDB_NAME pumice_cli ARCHIVE_OUTPUT_NAME pumice_cli)
