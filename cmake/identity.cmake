# Runs at build time: writes the digest of the files in FOLDER to OUTPUT, as a string literal.
file(GLOB_RECURSE files ${FOLDER}/*)
foreach(file IN LISTS files)
  file(SHA256 ${file} digest)
  string(APPEND digests ${digest})
endforeach()
string(SHA256 identity "${digests}")
file(WRITE ${OUTPUT} "\"${identity}\"\n")
