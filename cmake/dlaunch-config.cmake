# find_package(dlaunch) gives dlaunch::dlaunch, and where CUDA and NCCL are found also dlaunch::nccl.
# find_package(dlaunch REQUIRED COMPONENTS nccl) insists on that.
include("${CMAKE_CURRENT_LIST_DIR}/dlaunch-targets.cmake")

if(EXISTS "${CMAKE_CURRENT_LIST_DIR}/dlaunch-nccl-targets.cmake")
  include("${CMAKE_CURRENT_LIST_DIR}/Nccl.cmake")
  if(TARGET NCCL::nccl)
    include("${CMAKE_CURRENT_LIST_DIR}/dlaunch-nccl-targets.cmake")
  endif()
endif()

if(dlaunch_FIND_REQUIRED_nccl AND NOT TARGET dlaunch::nccl)
  set(dlaunch_FOUND FALSE)
  set(dlaunch_NOT_FOUND_MESSAGE "dlaunch::nccl needs CUDA and NCCL, both here and where dlaunch was built")
endif()
