include(CMakePackageConfigHelpers)
set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/dlaunch")

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME main)
install(TARGETS dlaunch dlaunchctl)
if(DLAUNCH_SERVICE)
  install(TARGETS rendezvousd)
endif()
install(FILES README.md CONTRIBUTING.md TYPE DOC)
install(DIRECTORY docs configs examples TYPE DOC PATTERN __pycache__ EXCLUDE)

install(DIRECTORY common/include/ TYPE INCLUDE)
install(TARGETS dlaunch_library EXPORT dlaunch-targets)
install(EXPORT dlaunch-targets NAMESPACE dlaunch:: DESTINATION "${package_folder}")
write_basic_package_version_file(dlaunch-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/dlaunch-config.cmake cmake/Nccl.cmake "${PROJECT_BINARY_DIR}/dlaunch-config-version.cmake"
        DESTINATION "${package_folder}")

if(DLAUNCH_HAS_NCCL)
  install(TARGETS dlaunch-nccl-check COMPONENT nccl)
  install(TARGETS dlaunch_nccl EXPORT dlaunch-nccl-targets COMPONENT nccl)
  install(EXPORT dlaunch-nccl-targets NAMESPACE dlaunch:: DESTINATION "${package_folder}" COMPONENT nccl)
endif()
