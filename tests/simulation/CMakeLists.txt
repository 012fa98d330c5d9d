set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin/for-tests")

add_library(simulated_world OBJECT launcher_referee.cpp launcher_world.cpp main.cpp referee.cpp scenario.cpp world.cpp
            world_daemon.cpp world_node.cpp)
target_link_libraries(simulated_world PUBLIC dlaunch_launcher)
add_executable(simulation)
target_link_libraries(simulation PRIVATE simulated_world)

# The same with one line of the real code changed, which a test expects it to notice. The changed file is built with
# the rest of its folder, and the linker prefers these to the library's. A file is built ALONE if nothing in its folder
# calls it on the simulation's behalf.
function(plant_bug name file right wrong)
  file(READ "${PROJECT_SOURCE_DIR}/${file}" code)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/${file}")
  string(REPLACE "${right}" "${wrong}" changed "${code}")
  if(changed STREQUAL code)
    message(FATAL_ERROR "${file} no longer has '${right}'; correct the planted bug ${name}")
  endif()
  file(CONFIGURE OUTPUT "${name}.cpp" CONTENT "@changed@" @ONLY)
  get_filename_component(folder "${PROJECT_SOURCE_DIR}/${file}" DIRECTORY)
  file(GLOB neighbours CONFIGURE_DEPENDS "${folder}/*.cpp")
  list(REMOVE_ITEM neighbours "${PROJECT_SOURCE_DIR}/${file}")
  add_executable(simulation-${name} "${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp")
  if("ALONE" IN_LIST ARGN)
    target_link_options(simulation-${name} PRIVATE LINKER:--allow-multiple-definition)
  elseif(DLAUNCH_UNITY)
    target_sources(simulation-${name} PRIVATE ${neighbours})
    set_target_properties(simulation-${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  endif()
  target_compile_options(simulation-${name} PRIVATE -O0)
  target_link_libraries(simulation-${name} PRIVATE simulated_world)
endfunction()

plant_bug(early-eviction rendezvousd/job/liveness.cpp "lease.end = now + lease.timeout" "lease.end = now + lease.timeout / 2")
plant_bug(extra-restart rendezvousd/job/restart_policy.cpp "has_restarts_left(settings)" "restarts_ <= settings.max_restarts")
plant_bug(second-launch launcher/fan_out/launcher_lifecycle.cpp "arrival.returning ? links_" "!arrival.returning ? links_")
plant_bug(returning-agent rendezvousd/server/admission.cpp "*job)) return Admission::join"
          "*job)) return job->verdict() ? Admission::start_job : Admission::join" ALONE)
plant_bug(late-peer rendezvousd/server/admission.cpp "started_by < *round_formed" "started_by == *round_formed" ALONE)
plant_bug(no-margin rendezvousd/job/job.cpp "cycle_.lease_ended(now)" "cycle_.lease_ended(now - kill_margin)" ALONE)
plant_bug(keeperless agent/lifecycle.cpp "if (!fault_) fault_ = verdict;" "" ALONE)
plant_bug(endless-wait agent/lifecycle.cpp "if (!delay || verdict_ ||" "if (!delay || !verdict_ || verdict_ ||" ALONE)
plant_bug(hasty-blame agent/lifecycle.cpp "held_until = now + teardown_time" "held_until = now" ALONE)
