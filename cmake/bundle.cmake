# Runs at install time; see pumice_bundle. The libraries that BUILT need are copied into FOLDER, and both their
# files and their symbols get private names. Another copy in the process, such as a driver's SPIRV-Tools or the
# libstdc++ that PyTorch loads for all, is then never mixed with ours.
cmake_policy(VERSION 3.25)

function(run)
  execute_process(COMMAND ${ARGN} OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
  return(PROPAGATE output)
endfunction()

# Where a path relative to the prefix is being installed.
function(installed_path result path)
  cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_PREFIX OUTPUT_VARIABLE prefix)
  cmake_path(ABSOLUTE_PATH path BASE_DIRECTORY ${prefix})
  set(${result} $ENV{DESTDIR}${path} PARENT_SCOPE)
endfunction()

# Appends a line "name private_name" for each symbol that the library defines.
function(list_private_symbols library table)
  run(${NM} --dynamic --defined-only --format=posix ${library})
  string(REGEX MATCHALL "[^\n]+" symbols "${output}")
  list(FILTER symbols EXCLUDE REGEX " A ")  # These name versions.
  list(TRANSFORM symbols REPLACE "[@ ].*" "")
  if(NOT WITH_STDLIB)
    # Its instances of the standard library's templates must stay those of the whole process.
    list(FILTER symbols EXCLUDE REGEX "^_Z[A-Z]*(S[tasbiod]|9__gnu_cxx)")
  endif()
  list(TRANSFORM symbols REPLACE ".+" "\\0 pumice.\\0\n")
  file(APPEND ${table} ${symbols})
endfunction()

set(of_the_system "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s)\\.so")
if(NOT WITH_STDLIB)
  list(APPEND of_the_system "^libstdc\\+\\+\\.so")
endif()
file(GET_RUNTIME_DEPENDENCIES MODULES ${BUILT} RESOLVED_DEPENDENCIES_VAR libraries
     PRE_EXCLUDE_REGEXES ${of_the_system})
if(NOT libraries)
  return()
endif()

installed_path(folder ${FOLDER})
set(table ${folder}/symbols.txt)
file(WRITE ${table} "")
set(files "")
set(renames "")
foreach(library IN LISTS libraries)
  cmake_path(GET library FILENAME name)
  string(REGEX REPLACE "^lib" "libpumice-" private_name ${name})
  list(APPEND renames --replace-needed ${name} ${private_name})
  list(APPEND files ${folder}/${private_name})
  list_private_symbols(${library} ${table})
  run(${STRIP} --strip-unneeded ${library} -o ${folder}/${private_name})
  run(${PATCHELF} --set-soname ${private_name} ${folder}/${private_name})
endforeach()
list(APPEND CMAKE_INSTALL_MANIFEST_FILES ${files})
foreach(binary IN LISTS INSTALLED)
  installed_path(file ${binary})
  list(APPEND files ${file})
endforeach()

# patchelf refuses a name that the table has twice.
file(STRINGS ${table} lines)
list(REMOVE_DUPLICATES lines)
list(JOIN lines "\n" lines)
file(WRITE ${table} "${lines}\n")

foreach(file IN LISTS files)
  cmake_path(GET file PARENT_PATH its_folder)
  file(RELATIVE_PATH to_libraries ${its_folder} ${folder})
  # One kind of change at a time is what patchelf does reliably.
  run(${PATCHELF} --set-rpath "$ORIGIN/${to_libraries}" ${file})
  run(${PATCHELF} ${renames} ${file})
  run(${PATCHELF} --rename-dynamic-symbols ${table} ${file})
  if(WITH_STDLIB)
    # Its versions get private names of the same length, or auditwheel takes them for demands on the system's copy.
    run(env LC_ALL=C sed --in-place -e s/GLIBCXX_3/PUMICXX_3/g -e s/CXXABI_1/PUMABI_1/g ${file})
  endif()
endforeach()
file(REMOVE ${table})
