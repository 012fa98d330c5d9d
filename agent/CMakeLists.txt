set(preload_file "${PROJECT_SOURCE_DIR}/python/dlaunch/preload.py")
file(READ "${preload_file}" preload_script)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${preload_file}")
configure_file(process/preload_script.cpp.in preload_script.cpp @ONLY)

add_library(dlaunch_agent STATIC "${CMAKE_CURRENT_BINARY_DIR}/preload_script.cpp")
dlaunch_add_folders(dlaunch_agent . rendezvous report process io diagnosis plan node)
target_include_directories(dlaunch_agent SYSTEM PRIVATE "${HWLOC_INCLUDE_DIR}")
target_link_libraries(dlaunch_agent PUBLIC dlaunch_daemon PRIVATE nlohmann_json::nlohmann_json)
# Before glibc 2.34, timer_create is in librt.
target_link_libraries(dlaunch_agent PRIVATE rt)
