include(CMakePackageConfigHelpers)
set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/dlaunch")

install(TARGETS dlaunch dlaunchctl rendezvousd)
install(FILES README.md TYPE DOC)
install(DIRECTORY docs configs examples TYPE DOC)

install(DIRECTORY common/include/ TYPE INCLUDE)
install(TARGETS dlaunch_library EXPORT dlaunch-targets)
install(EXPORT dlaunch-targets NAMESPACE dlaunch:: DESTINATION "${package_folder}")
write_basic_package_version_file(dlaunch-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/dlaunch-config.cmake cmake/Nccl.cmake "${PROJECT_BINARY_DIR}/dlaunch-config-version.cmake"
        DESTINATION "${package_folder}")

if(DLAUNCH_HAS_NCCL)
  install(TARGETS dlaunch-nccl-check)
  install(TARGETS dlaunch_nccl EXPORT dlaunch-nccl-targets)
  install(EXPORT dlaunch-nccl-targets NAMESPACE dlaunch:: DESTINATION "${package_folder}")
endif()
