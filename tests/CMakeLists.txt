find_package(Catch2 CONFIG REQUIRED)

file(GLOB_RECURSE unit_tests CONFIGURE_DEPENDS unit/*.cpp)
add_executable(dlaunch-unit-tests ${unit_tests})
target_link_libraries(dlaunch-unit-tests PRIVATE dlaunch_launcher dlaunch_failover Catch2::Catch2)
# Optimizing Catch2's macros would double the time to build, and save none.
target_compile_options(dlaunch-unit-tests PRIVATE -O0)
target_precompile_headers(dlaunch-unit-tests PRIVATE unit/catch.hpp)
set_source_files_properties(unit/main.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
add_test(NAME unit COMMAND dlaunch-unit-tests)

add_subdirectory(bench)
add_subdirectory(fuzz)
add_subdirectory(simulation)

add_library(nvml_stand_in MODULE programs/nvml_stand_in.cpp)
set_target_properties(nvml_stand_in PROPERTIES
  OUTPUT_NAME nvidia-ml SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin/for-tests")

if(DLAUNCH_HAS_NCCL)
  foreach(program nccl_bootstrap_rank nccl_held_up interface_oracle)
    add_executable(${program} programs/${program}.cpp)
    target_link_libraries(${program} PRIVATE dlaunch_agent dlaunch_nccl)
    set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin/for-tests")
  endforeach()
endif()
