# pumice_require(PACKAGE RESULT FIND_COMMAND ARGUMENT...) runs the find command. If that leaves the
# variable RESULT false, it fetches conda-forge's PACKAGE into the build folder and looks again.
macro(pumice_require package result find_command)
  cmake_language(CALL ${find_command} ${ARGN})
  if(NOT ${result})
    if(NOT PUMICE_FETCH_MISSING)
      message(FATAL_ERROR "${package} was not found. Add it to CMAKE_PREFIX_PATH, or set PUMICE_FETCH_MISSING=ON.")
    endif()
    find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
    execute_process(
      COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tools/conda.py ${PROJECT_BINARY_DIR}/fetched/${package}
              ${PROJECT_BINARY_DIR}/fetched/cache ${package} COMMAND_ERROR_IS_FATAL ANY)
    list(PREPEND CMAKE_PREFIX_PATH ${PROJECT_BINARY_DIR}/fetched/${package})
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

find_package(Threads REQUIRED)
pumice_require(glslang glslang_FOUND find_package glslang 16 CONFIG QUIET)
pumice_require(libvulkan-headers VulkanHeaders_FOUND find_package VulkanHeaders 1.4 CONFIG QUIET)
pumice_require(vulkan-memory-allocator PUMICE_VMA_INCLUDE
               find_path PUMICE_VMA_INCLUDE vk_mem_alloc.h PATH_SUFFIXES vma VALIDATOR pumice_is_recent_vma)
pumice_require(fmt PUMICE_FMT_INCLUDE find_path PUMICE_FMT_INCLUDE fmt/base.h)
pumice_require(xxhash PUMICE_XXHASH_INCLUDE find_path PUMICE_XXHASH_INCLUDE xxhash.h)
