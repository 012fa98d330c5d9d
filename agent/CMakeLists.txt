file(READ preload.py preload_script)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS preload.py)
configure_file(preload_script.cpp.in preload_script.cpp @ONLY)

add_library(dlaunch_agent STATIC
  agent.cpp
  children.cpp
  console.cpp
  control_port.cpp
  cpu_binding.cpp
  daemon_finder.cpp
  descriptor_needs.cpp
  embedded_daemon.cpp
  error_file.cpp
  farewell.cpp
  file_writer.cpp
  gpu_binding.cpp
  gpu_inventory.cpp
  gpus.cpp
  hints.cpp
  job_signals.cpp
  keeper.cpp
  keeper_main.cpp
  keyboard.cpp
  last_words.cpp
  launched_agent.cpp
  library_network.cpp
  lifecycle.cpp
  lifecycle_attempt.cpp
  line_buffer.cpp
  line_merger.cpp
  local_ranks.cpp
  local_ranks_end.cpp
  memory_kills.cpp
  messages.cpp
  mpi_programs.cpp
  node_health.cpp
  nvml.cpp
  output_route.cpp
  peer_agent.cpp
  preloader.cpp
  prober.cpp
  process_status.cpp
  process_view.cpp
  program.cpp
  rank_input.cpp
  rank_logs.cpp
  rank_output.cpp
  rank_plan.cpp
  rank_processes.cpp
  rank_store.cpp
  rank_watch.cpp
  report.cpp
  report_files.cpp
  report_json.cpp
  signal_relay.cpp
  slurm_variables.cpp
  socket_owner.cpp
  stack_collection.cpp
  stack_readers.cpp
  store_gate.cpp
  survey.cpp
  tcp_connections.cpp
  terminal.cpp
  topology.cpp
  vigil.cpp
  "${CMAKE_CURRENT_BINARY_DIR}/preload_script.cpp"
)
target_include_directories(dlaunch_agent SYSTEM PRIVATE "${HWLOC_INCLUDE_DIR}")
target_link_libraries(dlaunch_agent PUBLIC dlaunch_daemon PRIVATE nlohmann_json::nlohmann_json)
