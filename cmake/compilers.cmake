# What differs between compilers, and between ELF, Mach-O and PE.

if(MSVC)
  add_compile_options(/utf-8 /bigobj /permissive- "$<$<CXX_COMPILER_ID:MSVC>:/Zc:__cplusplus;/Zc:preprocessor>")
  # The first two warn of standard types in exported classes, and the others of any implicit narrowing.
  set(PUMICE_WARNINGS /W3 /wd4251 /wd4275 /wd4244 /wd4267 /wd4305)
else()
  string(REPLACE -O3 -O2 CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
  # Compilers for Arm would fuse a * b + c, and the evaluator must round alike on every host.
  add_compile_options(-ffp-contract=off)
  set(PUMICE_WARNINGS -Wall -Wextra -Wno-missing-field-initializers)
  if(CMAKE_UNITY_BUILD AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # It takes the joined sources for headers.
    list(APPEND PUMICE_WARNINGS $<$<COMPILE_LANGUAGE:CXX>:-Wno-subobject-linkage>)
  endif()
endif()

if(WIN32)
  add_compile_definitions(NOMINMAX WIN32_LEAN_AND_MEAN _USE_MATH_DEFINES _CRT_SECURE_NO_WARNINGS)
  # Programs get the 8 MiB of stack that they have on Linux.
  if(MINGW)
    set(stack LINKER:--stack,8388608)
  else()
    set(stack LINKER:/STACK:8388608)
  endif()
  add_link_options("$<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:${stack}>")
endif()

if(MINGW)
  add_compile_options("$<$<CXX_COMPILER_ID:GNU>:-Wa,-mbig-obj>")
  # Windows has none of MinGW's runtime libraries.
  add_link_options(-static)
  # Libraries get the names that MSVC gives them, and looks for.
  foreach(kind SHARED_LIBRARY SHARED_MODULE IMPORT_LIBRARY)
    set(CMAKE_${kind}_PREFIX "")
  endforeach()
  set(CMAKE_IMPORT_LIBRARY_SUFFIX .lib)
endif()

set(PUMICE_IS_ELF FALSE)
if(NOT WIN32 AND NOT APPLE)
  set(PUMICE_IS_ELF TRUE)
endif()

# For code without a hot loop that takes several times as long to compile optimised.
function(pumice_leave_unoptimised target)
  if(NOT MSVC)  # It warns of each option that overrides another.
    target_compile_options(${target} PRIVATE -O0)
  endif()
endfunction()

# For code whose loops run over every weight. At -O2, GCC vectorises only loops of a fixed length, and none that
# chooses between floats. No option here changes a result.
function(pumice_vectorise_loops target)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    target_compile_options(${target} PRIVATE -ftree-vectorize -fno-trapping-math)
    # After a header's `#pragma GCC pop_options`, the options of the precompiled header would replace these.
    set_target_properties(${target} PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
  endif()
endfunction()

# pumice_export_only(TARGET PATTERN...) hides all other symbols of a shared library or module. Hidden visibility does
# not reach the standard library's templates, nor a static C++ runtime, and another library's copies of those must
# never replace ours, or the reverse. A DLL exports only what is marked, and nothing can replace its symbols.
function(pumice_export_only target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" VERSION "")
  set(patterns ${arg_UNPARSED_ARGUMENTS})
  set(file ${CMAKE_CURRENT_BINARY_DIR}/${target}.exports)
  if(APPLE)
    list(JOIN patterns "\n_" patterns)
    file(CONFIGURE OUTPUT ${file} CONTENT "_${patterns}\n")
    target_link_options(${target} PRIVATE LINKER:-exported_symbols_list,${file})
  elseif(PUMICE_IS_ELF)
    file(CONFIGURE OUTPUT ${file} CONTENT "${arg_VERSION} { global: ${patterns}; local: *; };\n")
    target_link_options(${target} PRIVATE LINKER:--version-script=${file})
  else()
    return()
  endif()
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${file})
endfunction()

# For PUMICE_BUNDLE_STDLIB. The unwinder stays the system's, so exceptions pass between two such copies.
function(pumice_bundle_stdlib target)
  if(PUMICE_BUNDLE_STDLIB AND PUMICE_IS_ELF)
    target_link_options(${target} PRIVATE -static-libstdc++)
  endif()
endfunction()

# Once installed, the target finds its libraries at this path from its own folder. Windows looks in that folder.
function(pumice_find_libraries_at target path)
  if(APPLE)
    set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH @loader_path/${path})
  else()
    set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH $ORIGIN/${path})
  endif()
endfunction()
