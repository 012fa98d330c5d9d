# Man pages, completion, systemd's files and the Debian package.

function(install_man_page program section flag)
  set(page "${CMAKE_CURRENT_BINARY_DIR}/${program}.${section}")
  set(template "${CMAKE_CURRENT_SOURCE_DIR}/man/${program}.${section}.in")
  add_custom_command(OUTPUT "${page}" DEPENDS ${program} "${template}" make_man_page.cmake VERBATIM
    COMMAND "${CMAKE_COMMAND}" "-Dprogram=$<TARGET_FILE:${program}>" "-Dflag=${flag}" "-Dversion=${PROJECT_VERSION}"
            "-Dtemplate=${template}" "-Dpage=${page}" -P "${CMAKE_CURRENT_SOURCE_DIR}/make_man_page.cmake"
    COMMAND "${CMAKE_COMMAND}" -E touch "${page}")
  add_custom_target(${program}-man-page ALL DEPENDS "${page}")
  install(FILES "${page}" DESTINATION "${CMAKE_INSTALL_MANDIR}/man${section}")
endfunction()

install_man_page(dlaunch 1 --help)
install_man_page(dlaunchctl 1 --help-all)

set(bash_folder "${CMAKE_INSTALL_DATADIR}/bash-completion/completions")
set(zsh_folder "${CMAKE_INSTALL_DATADIR}/zsh/vendor-completions")
foreach(shell bash zsh)
  add_custom_command(OUTPUT dlaunch.${shell} DEPENDS dlaunch COMMAND dlaunch --print-completion ${shell} > dlaunch.${shell})
endforeach()
add_custom_target(completion ALL DEPENDS dlaunch.bash dlaunch.zsh)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/dlaunch.bash" DESTINATION "${bash_folder}" RENAME dlaunch)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/dlaunch.zsh" DESTINATION "${zsh_folder}" RENAME _dlaunch)
install(FILES completion/dlaunchctl.bash DESTINATION "${bash_folder}" RENAME dlaunchctl)
install(FILES completion/dlaunchctl.zsh DESTINATION "${zsh_folder}" RENAME _dlaunchctl)

if(NOT DLAUNCH_SERVICE)
  return()
endif()
install_man_page(rendezvousd 8 --help)
install(FILES ../configs/rendezvousd.service ../configs/rendezvousd.socket DESTINATION lib/systemd/system)
install(FILES dlaunch.sysusers DESTINATION lib/sysusers.d RENAME dlaunch.conf)
# Only the package writes outside its prefix.
install(FILES ../configs/rendezvousd.json DESTINATION /etc/dlaunch COMPONENT site EXCLUDE_FROM_ALL)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Launcher for distributed GPU training")
set(CPACK_PACKAGE_DESCRIPTION "Starts the ranks of a job under Slurm, PBS or ssh, in place of torchrun or mpirun.")
set(CPACK_PACKAGE_CONTACT "The dlaunch project" CACHE STRING "The Maintainer field of the Debian package")
set(CPACK_STRIP_FILES ON)
# The NCCL programs are left out: their libraries are not Debian's.
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_COMPONENTS_GROUPING ALL_COMPONENTS_IN_ONE)
set(CPACK_COMPONENTS_ALL main site)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS procps)  # The unit reloads with its kill.
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "openssh-client, elfutils, libhwloc15")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
foreach(file conffiles postinst prerm)
  list(APPEND CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA "${CMAKE_CURRENT_SOURCE_DIR}/debian/${file}")
endforeach()
include(CPack)
