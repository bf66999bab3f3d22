# A project that uses an installed Pumice: cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.25)
project(embed LANGUAGES CXX)

find_package(pumice 0.1 REQUIRED)
add_executable(embed embed.cpp)
target_link_libraries(embed PRIVATE pumice::pumice)
