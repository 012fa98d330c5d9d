# Compiles a file into the agent as text, through process/NAME.cpp.in.
function(dlaunch_embed_script name file)
    file(READ "${file}" ${name})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${file}")
    configure_file(process/${name}.cpp.in ${name}.cpp @ONLY)
    target_sources(dlaunch_agent PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp")
endfunction()

add_library(dlaunch_agent STATIC)
dlaunch_embed_script(preload_script "${PROJECT_SOURCE_DIR}/python/dlaunch/preload.py")
dlaunch_embed_script(setup_script "${CMAKE_CURRENT_SOURCE_DIR}/process/setup_script.sh")
dlaunch_add_folders(dlaunch_agent . rendezvous report process io diagnosis plan node)
target_include_directories(dlaunch_agent SYSTEM PRIVATE "${HWLOC_INCLUDE_DIR}")
target_link_libraries(dlaunch_agent PUBLIC dlaunch_daemon PRIVATE nlohmann_json::nlohmann_json)
# Before glibc 2.34, timer_create is in librt.
target_link_libraries(dlaunch_agent PRIVATE rt)
