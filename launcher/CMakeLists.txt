add_library(dlaunch_launcher STATIC
  agent_links.cpp
  attendance.cpp
  briefing.cpp
  command_line.cpp
  discovery/discovery.cpp
  discovery/lsf.cpp
  discovery/mpi.cpp
  discovery/pbs.cpp
  discovery/pmi.cpp
  discovery/pmix.cpp
  discovery/sge.cpp
  discovery/slurm.cpp
  discovery/surroundings.cpp
  discovery/task_exchange.cpp
  dry_run.cpp
  fan_out.cpp
  forwarded_environment.cpp
  host.cpp
  host_filter.cpp
  host_range.cpp
  hostfile.cpp
  option_table.cpp
  options.cpp
  plan.cpp
  plan_fan_out.cpp
  plan_peer.cpp
  starter_pool.cpp
  starters/batch_systems.cpp
  starters/srun.cpp
  starters/ssh.cpp
  starters/starter.cpp
  text_file.cpp
  ticket_file.cpp
  torchrun_options.cpp
)
target_link_libraries(dlaunch_launcher PUBLIC dlaunch_agent PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

add_executable(dlaunch main.cpp)
target_link_libraries(dlaunch PRIVATE dlaunch_launcher)

add_executable(dlaunchctl
  ctl/daemon_address.cpp
  ctl/diagnosis.cpp
  ctl/doctor.cpp
  ctl/examination.cpp
  ctl/job_commands.cpp
  ctl/job_views.cpp
  ctl/keygen.cpp
  ctl/live_job.cpp
  ctl/main.cpp
  ctl/store_commands.cpp
  ctl/table.cpp
)
target_link_libraries(dlaunchctl PRIVATE dlaunch_launcher CLI11::CLI11 nlohmann_json::nlohmann_json)
set_target_properties(dlaunch dlaunchctl PROPERTIES DLAUNCH_STATIC_RUNTIME ${DLAUNCH_STATIC_RUNTIME})
