# Also builds on its own, against an installed dlaunch: cmake -S examples -B FOLDER -DCMAKE_PREFIX_PATH=PREFIX
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  cmake_minimum_required(VERSION 3.22)
  project(dlaunch-examples LANGUAGES CXX)
  find_package(dlaunch REQUIRED)
endif()

add_executable(dlaunch-hello hello.cpp)
target_link_libraries(dlaunch-hello PRIVATE dlaunch::dlaunch)

if(TARGET dlaunch::nccl)
  add_executable(dlaunch-all-reduce all_reduce.cpp)
  target_link_libraries(dlaunch-all-reduce PRIVATE dlaunch::nccl)
endif()
