add_library(dlaunch_daemon STATIC
  back_off.cpp
  barriers.cpp
  blame.cpp
  daemon.cpp
  job.cpp
  job_attempt.cpp
  job_inquiry.cpp
  job_rounds.cpp
  library_check.cpp
  lineup.cpp
  listener.cpp
  liveness.cpp
  master_search.cpp
  native_requests.cpp
  native_session.cpp
  node_checks.cpp
  placement.cpp
  roster.cpp
  server.cpp
  service.cpp
  stack_groups.cpp
  stall.cpp
  store.cpp
  store_service.cpp
  symptom_board.cpp
  torch_parser.cpp
  torch_session.cpp
  warn.cpp
)
target_link_libraries(dlaunch_daemon PUBLIC dlaunch_common)

add_executable(rendezvousd main.cpp)
target_link_libraries(rendezvousd PRIVATE dlaunch_daemon CLI11::CLI11 spdlog::spdlog)
