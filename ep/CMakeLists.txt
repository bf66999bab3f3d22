# The plugin for ONNX Runtime. It takes only the headers from there, of the oldest version that it supports.
function(pumice_has_plugin_api result folder)
  file(STRINGS ${folder}/onnxruntime_c_api.h version REGEX "define ORT_API_VERSION (2[4-9]|[3-9][0-9])")
  if(NOT version)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()
pumice_require(onnxruntime-cpp PUMICE_ORT_INCLUDE find_path PUMICE_ORT_INCLUDE onnxruntime_c_api.h
               PATH_SUFFIXES onnxruntime onnxruntime/core/session VALIDATOR pumice_has_plugin_api)

add_library(pumice_ep MODULE abilities.cpp api.cpp factory.cpp graph_reader.cpp partition.cpp provider.cpp tensors.cpp)
target_include_directories(pumice_ep SYSTEM PRIVATE ${PUMICE_ORT_INCLUDE})
target_link_libraries(pumice_ep PRIVATE pumice_runtime)
# It stays loaded once ONNX Runtime lets go of it, since threads that ran a model hold its destructors.
target_link_options(pumice_ep PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                                      LINKER:-z,defs LINKER:-z,nodelete)
set_target_properties(pumice_ep PROPERTIES OUTPUT_NAME onnxruntime_ep_pumice)
pumice_precompile(pumice_ep plugin)
