target_include_directories(pumice_support SYSTEM PRIVATE ${PUMICE_XXHASH_INCLUDE})
