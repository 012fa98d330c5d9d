set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin/fuzzers")

# Without libFuzzer they are never linked, but the linter still needs to know how they are compiled.
if(NOT DLAUNCH_SANITIZERS MATCHES "fuzzer-no-link")
  set_directory_properties(PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

add_library(fuzz_target OBJECT target.cpp)
target_link_libraries(fuzz_target PUBLIC dlaunch_launcher)
target_link_options(fuzz_target INTERFACE -fsanitize=fuzzer)

add_custom_target(fuzzers)
foreach(target host_list hostfile job_file membership native_protocol options pmi1 ras_report scheduler torch_protocol)
  add_executable(${target} ${target}.cpp)
  target_link_libraries(${target} PRIVATE fuzz_target)
  add_dependencies(fuzzers ${target})
endforeach()
