# The plugin for ONNX Runtime, which takes only headers from there. Its code is part of libpumice, and its own file
# only passes the calls on.
add_library(pumice_provider STATIC abilities.cpp api.cpp factory.cpp fused_node.cpp graph_reader.cpp memory.cpp
                                   memory_device.cpp partition.cpp provider.cpp tensors.cpp)
target_link_libraries(pumice_provider PRIVATE pumice_runtime pumice_dep_onnxruntime)
pumice_precompile(pumice_provider libraries)
pumice_add_to_library(pumice_provider)

add_library(pumice_ep MODULE launcher.c)
target_link_libraries(pumice_ep PRIVATE pumice_dep_onnxruntime)
pumice_link_library(pumice_ep)
set_target_properties(pumice_ep PROPERTIES OUTPUT_NAME onnxruntime_ep_pumice SUFFIX ${CMAKE_SHARED_LIBRARY_SUFFIX})
