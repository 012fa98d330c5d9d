add_library(dlaunch_daemon STATIC)
dlaunch_add_folders(dlaunch_daemon server store job fence diagnosis)
target_link_libraries(dlaunch_daemon PUBLIC dlaunch_common)

add_library(dlaunch_failover STATIC EXCLUDE_FROM_ALL)
dlaunch_add_folders(dlaunch_failover failover)
target_link_libraries(dlaunch_failover PUBLIC dlaunch_daemon dlaunch_etcd)

if(DLAUNCH_SERVICE)
  if(DLAUNCH_SANITIZERS STREQUAL "thread" AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # GCC says that TSan cannot follow Asio's fences. That could cause a false report, but hides no race.
    set_source_files_properties(service/http_server.cpp PROPERTIES COMPILE_OPTIONS -Wno-tsan)
  endif()
  add_executable(rendezvousd)
  dlaunch_add_folders(rendezvousd service EXCEPT service/systemd.cpp service/without_systemd.cpp)
  target_link_libraries(rendezvousd PRIVATE
    dlaunch_failover dlaunch_arguments nlohmann_json::nlohmann_json "${SQLite3_LIBRARIES}")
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
