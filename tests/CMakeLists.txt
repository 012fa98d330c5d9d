find_package(Catch2 CONFIG REQUIRED)

add_executable(dlaunch-unit-tests
  unit/main.cpp
  unit/test_agent_links.cpp
  unit/test_allocations.cpp
  unit/test_checks.cpp
  unit/test_cpu_binding.cpp
  unit/test_diagnosis.cpp
  unit/test_discovery.cpp
  unit/test_event_loop.cpp
  unit/test_hosts.cpp
  unit/test_job.cpp
  unit/test_lifecycle.cpp
  unit/test_node.cpp
  unit/test_output.cpp
  unit/test_recovery.cpp
  unit/test_store.cpp
  unit/test_store_client.cpp
  unit/test_store_model.cpp
  unit/test_wire.cpp
)
target_link_libraries(dlaunch-unit-tests PRIVATE dlaunch_launcher Catch2::Catch2)
# Optimizing Catch2's macros would double the time to build, and save none.
target_compile_options(dlaunch-unit-tests PRIVATE -O0)
add_test(NAME unit COMMAND dlaunch-unit-tests)

add_subdirectory(bench)
add_subdirectory(fuzz)
add_subdirectory(simulation)

add_library(nvml_stand_in MODULE programs/nvml_stand_in.cpp)
set_target_properties(nvml_stand_in PROPERTIES
  OUTPUT_NAME nvidia-ml SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin/for-tests")

if(DLAUNCH_HAS_NCCL)
  foreach(program nccl_bootstrap_rank interface_oracle)
    add_executable(${program} programs/${program}.cpp)
    target_link_libraries(${program} PRIVATE dlaunch_agent dlaunch_nccl)
    set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin/for-tests")
  endforeach()
endif()
