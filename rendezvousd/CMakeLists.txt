add_library(dlaunch_daemon STATIC
  back_off.cpp
  barriers.cpp
  blame.cpp
  daemon.cpp
  daemon_control.cpp
  daemon_history.cpp
  job.cpp
  job_attempt.cpp
  job_inquiry.cpp
  job_members.cpp
  job_record.cpp
  job_rounds.cpp
  journal.cpp
  library_check.cpp
  lineup.cpp
  listener.cpp
  liveness.cpp
  master_search.cpp
  native_requests.cpp
  native_session.cpp
  node_checks.cpp
  placement.cpp
  receipts.cpp
  records.cpp
  roster.cpp
  server.cpp
  stack_groups.cpp
  stall.cpp
  standing_service.cpp
  store.cpp
  store_service.cpp
  symptom_board.cpp
  torch_parser.cpp
  torch_session.cpp
  users.cpp
  warn.cpp
)
target_link_libraries(dlaunch_daemon PUBLIC dlaunch_common)

if(DLAUNCH_SERVICE)
  if(DLAUNCH_SANITIZERS STREQUAL "thread" AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # GCC says that TSan cannot follow Asio's fences. That could cause a false report, but hides no race.
    set_source_files_properties(service/http_server.cpp PROPERTIES COMPILE_OPTIONS -Wno-tsan)
  endif()
  add_executable(rendezvousd
    service/configuration.cpp
    service/database.cpp
    service/http_server.cpp
    service/logging.cpp
    service/main.cpp
    service/metrics.cpp
  )
  target_link_libraries(rendezvousd PRIVATE
    dlaunch_daemon CLI11::CLI11 spdlog::spdlog nlohmann_json::nlohmann_json "${SQLite3_LIBRARIES}")
  # Its target has another name in each generation of CMake.
  target_include_directories(rendezvousd SYSTEM PRIVATE "${SQLite3_INCLUDE_DIRS}")
  if(SYSTEMD_INCLUDE_DIR AND SYSTEMD_LIBRARY)
    target_sources(rendezvousd PRIVATE service/systemd.cpp)
    target_include_directories(rendezvousd SYSTEM PRIVATE "${SYSTEMD_INCLUDE_DIR}")
    target_link_libraries(rendezvousd PRIVATE "${SYSTEMD_LIBRARY}")
  else()
    message(STATUS "Without libsystemd, rendezvousd cannot be run by its systemd units")
    target_sources(rendezvousd PRIVATE service/without_systemd.cpp)
  endif()
endif()
