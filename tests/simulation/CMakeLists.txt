set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin/for-tests")

add_library(simulated_world OBJECT main.cpp referee.cpp scenario.cpp world.cpp)
target_link_libraries(simulated_world PUBLIC dlaunch_agent)
add_executable(simulation)
target_link_libraries(simulation PRIVATE simulated_world)

# The same with one line of the real code changed, which a test expects it to notice. The linker prefers the
# changed file to the library's.
function(plant_bug name file right wrong)
  file(READ "${PROJECT_SOURCE_DIR}/${file}" code)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/${file}")
  string(REPLACE "${right}" "${wrong}" code "${code}")
  file(CONFIGURE OUTPUT "${name}.cpp" CONTENT "@code@" @ONLY)
  add_executable(simulation-${name} "${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp")
  target_link_libraries(simulation-${name} PRIVATE simulated_world)
endfunction()

plant_bug(early-eviction rendezvousd/liveness.cpp "lease.end = now + lease.timeout" "lease.end = now + lease.timeout / 2")
plant_bug(extra-restart rendezvousd/job_rounds.cpp "restarts_ == terms().max_restarts" "restarts_ > terms().max_restarts")
