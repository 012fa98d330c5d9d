add_executable(dlaunch-hello hello.cpp)
target_link_libraries(dlaunch-hello PRIVATE dlaunch_common)
