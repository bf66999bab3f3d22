# Lowerings run once a model, and are many: their compile time matters more than their speed.
file(GLOB lowerings ${CMAKE_CURRENT_LIST_DIR}/ops/*.cpp)
# GCC ties a target option to the second flag, and refuses the precompiled header without it.
set_source_files_properties(${lowerings} PROPERTIES COMPILE_OPTIONS
                            "$<$<CONFIG:Release>:-O1;$<$<CXX_COMPILER_ID:GNU>:-fexpensive-optimizations>>")
