# What pip installs besides python/dlaunch. The programs go into bin/ as they are, so that no Python starts before them.

set(DLAUNCH_NOTICES "" CACHE PATH "A folder with the licences of what is linked in, for a wheel that others get")

install(TARGETS dlaunch dlaunchctl DESTINATION "${SKBUILD_SCRIPTS_DIR}" COMPONENT wheel)
install(PROGRAMS packaging/wheel/dlaunch-python DESTINATION "${SKBUILD_SCRIPTS_DIR}" COMPONENT wheel)
if(DLAUNCH_NOTICES)
  install(DIRECTORY "${DLAUNCH_NOTICES}/" DESTINATION "${SKBUILD_METADATA_DIR}/licenses" COMPONENT wheel)
endif()
