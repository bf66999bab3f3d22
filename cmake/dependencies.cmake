# Installs conda-forge's PACKAGE, or PACKAGE=VERSION, in the build folder, and sets `fetched` to its prefix.
function(pumice_fetch package)
  if(NOT PUMICE_FETCH_MISSING)
    message(FATAL_ERROR "${package} was not found. Add it to CMAKE_PREFIX_PATH, or set PUMICE_FETCH_MISSING=ON.")
  endif()
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
  string(REPLACE = - fetched ${package})
  set(fetched ${PROJECT_BINARY_DIR}/fetched/${fetched})
  execute_process(COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tools/conda.py ${fetched}
                          ${PROJECT_BINARY_DIR}/fetched/cache ${package} COMMAND_ERROR_IS_FATAL ANY)
  return(PROPAGATE fetched)
endfunction()

# pumice_require(PACKAGE RESULT FIND_COMMAND ARGUMENT...) runs the find command. If that leaves the
# variable RESULT false, it fetches the package and looks again.
macro(pumice_require package result find_command)
  cmake_language(CALL ${find_command} ${ARGN})
  if(NOT ${result})
    pumice_fetch(${package})
    list(PREPEND CMAKE_PREFIX_PATH ${fetched})
    cmake_language(CALL ${find_command} ${ARGN} REQUIRED)
  endif()
endmacro()

# The header has its version only in a comment.
function(pumice_is_recent_vma result folder)
  file(STRINGS ${folder}/vk_mem_alloc.h version REGEX "<b>Version 3\\.[3-9]")
  if(NOT version)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

function(pumice_is_recent_patchelf result program)
  execute_process(COMMAND ${program} --help OUTPUT_VARIABLE help ERROR_VARIABLE help)
  if(NOT help MATCHES "--rename-dynamic-symbols")
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
# glslang's package accepts only its own major version. Debian 13 has 15.
find_package(glslang 15 CONFIG QUIET)
if(NOT glslang_FOUND)
  pumice_require(glslang glslang_FOUND find_package glslang 16 CONFIG QUIET)
endif()
pumice_require(libvulkan-headers VulkanHeaders_FOUND find_package VulkanHeaders 1.4 CONFIG QUIET)
pumice_require(vulkan-memory-allocator PUMICE_VMA_INCLUDE
               find_path PUMICE_VMA_INCLUDE vk_mem_alloc.h PATH_SUFFIXES vma VALIDATOR pumice_is_recent_vma)
pumice_require(fmt PUMICE_FMT_INCLUDE find_path PUMICE_FMT_INCLUDE fmt/base.h)
pumice_require(re2 re2_FOUND find_package re2 11 CONFIG QUIET)
pumice_require(libutf8proc utf8proc_FOUND find_package utf8proc 2.11 CONFIG QUIET)
pumice_require(xxhash PUMICE_XXHASH_INCLUDE find_path PUMICE_XXHASH_INCLUDE xxhash.h)
