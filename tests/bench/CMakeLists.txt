set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin/for-tests")

add_executable(store-load store_load.cpp)
target_link_libraries(store-load PRIVATE dlaunch_daemon)

add_executable(swarm swarm.cpp made_up_ranks.cpp tcp_bytes.cpp)
target_link_libraries(swarm PRIVATE dlaunch_agent)

add_executable(verdict-time verdict_time.cpp made_up_ranks.cpp)
target_link_libraries(verdict-time PRIVATE dlaunch_daemon)
