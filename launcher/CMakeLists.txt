add_library(dlaunch_launcher STATIC)
dlaunch_embed_script(dlaunch_launcher ssh/install_script "${CMAKE_CURRENT_SOURCE_DIR}/ssh/install.sh")
dlaunch_add_folders(dlaunch_launcher roles detach fan_out ssh plan schedulers options hosts)
target_link_libraries(dlaunch_launcher PUBLIC dlaunch_agent
  PRIVATE dlaunch_arguments nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

add_executable(dlaunch main.cpp)
target_link_libraries(dlaunch PRIVATE dlaunch_launcher)

add_executable(dlaunchctl)
dlaunch_embed_script(dlaunchctl ctl/history_style "${CMAKE_CURRENT_SOURCE_DIR}/ctl/history_page.css")
dlaunch_add_folders(dlaunchctl ctl)
target_link_libraries(dlaunchctl PRIVATE dlaunch_launcher dlaunch_arguments nlohmann_json::nlohmann_json)
set_target_properties(dlaunch dlaunchctl PROPERTIES DLAUNCH_STATIC_RUNTIME ${DLAUNCH_STATIC_RUNTIME})
