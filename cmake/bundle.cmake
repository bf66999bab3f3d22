# Runs when the Python package is installed. Copies the shared libraries that BINARIES need into
# PACKAGE/lib under private names, so that another copy in the same process is never taken for ours.
file(GET_RUNTIME_DEPENDENCIES
     MODULES ${BINARIES}
     RESOLVED_DEPENDENCIES_VAR libraries
     PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+)\\.so")

set(renames "")
foreach(library IN LISTS libraries)
  cmake_path(GET library FILENAME name)
  string(REGEX REPLACE "^lib" "libpumice-" private_name ${name})
  list(APPEND renames --replace-needed ${name} ${private_name})
  file(MAKE_DIRECTORY ${PACKAGE}/lib)
  file(COPY_FILE ${library} ${PACKAGE}/lib/${private_name})
  execute_process(COMMAND ${PATCHELF} --set-soname ${private_name} ${PACKAGE}/lib/${private_name}
                  COMMAND_ERROR_IS_FATAL ANY)
  list(APPEND bundled ${PACKAGE}/lib/${private_name})
endforeach()

foreach(file IN LISTS bundled INSTALLED_BINARIES)
  cmake_path(GET file PARENT_PATH folder)
  file(RELATIVE_PATH to_libraries ${folder} ${PACKAGE}/lib)
  # One kind of change at a time is what patchelf does reliably.
  execute_process(COMMAND ${PATCHELF} --set-rpath "$ORIGIN/${to_libraries}" ${file}
                  COMMAND_ERROR_IS_FATAL ANY)
  if(renames)
    execute_process(COMMAND ${PATCHELF} ${renames} ${file} COMMAND_ERROR_IS_FATAL ANY)
  endif()
endforeach()
