add_library(dlaunch_agent STATIC)
dlaunch_embed_script(dlaunch_agent process/preload_script
  "${PROJECT_SOURCE_DIR}/python/dlaunch/preload.py" "${PROJECT_SOURCE_DIR}/python/dlaunch/preload_auto.py")
dlaunch_embed_script(dlaunch_agent process/setup_script "${CMAKE_CURRENT_SOURCE_DIR}/process/setup_script.sh")
set(hook "${PROJECT_SOURCE_DIR}/python/dlaunch/hook")
dlaunch_embed_script(dlaunch_agent watch/hook_sources
  "${hook}/sitecustomize.py" "${hook}/_dlaunch_hook.py" "${hook}/_dlaunch_recorder.py")
dlaunch_add_folders(dlaunch_agent
  . ssh time_limit mpi rendezvous report process sweep io diagnosis watch evidence plan node)
target_include_directories(dlaunch_agent SYSTEM PRIVATE "${HWLOC_INCLUDE_DIR}")
target_link_libraries(dlaunch_agent PUBLIC dlaunch_daemon PRIVATE dlaunch_etcd nlohmann_json::nlohmann_json)
# Before glibc 2.34, timer_create is in librt.
target_link_libraries(dlaunch_agent PRIVATE rt)
