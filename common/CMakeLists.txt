# libdlaunch, which ranks link: no event loop, and OpenSSL only at run time. The programs build on it too.
set(library_sources
  failure.cpp
  fmt.cpp
  library/loaded_tls.cpp
  library/nccl_bootstrap.cpp
  library/rank.cpp
  library/store_client.cpp
  net/address.cpp
  net/blocking_link.cpp
  net/socket.cpp
  net/transport.cpp
  os/descriptor.cpp
  os/environment.cpp
  protocol/greeting.cpp
  protocol/messages.cpp
  text.cpp
  time.cpp
)
add_library(dlaunch_library STATIC ${library_sources})
set_source_files_properties(fmt.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(dlaunch_library PROPERTIES UNITY_BUILD ${DLAUNCH_UNITY} UNITY_BUILD_BATCH_SIZE 0)
add_library(dlaunch::dlaunch ALIAS dlaunch_library)
set_target_properties(dlaunch_library PROPERTIES OUTPUT_NAME dlaunch EXPORT_NAME dlaunch POSITION_INDEPENDENT_CODE ON)
target_include_directories(dlaunch_library
  PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>" "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
target_compile_features(dlaunch_library INTERFACE cxx_std_17)
target_include_directories(dlaunch_library SYSTEM PRIVATE "${OPENSSL_INCLUDE_DIR}")
target_link_libraries(dlaunch_library PRIVATE "$<BUILD_INTERFACE:Boost::headers>" ${CMAKE_DL_LIBS})

add_library(dlaunch_common STATIC)
dlaunch_add_folders(dlaunch_common net protocol os . EXCEPT arguments.cpp ${library_sources})
target_link_libraries(dlaunch_common PUBLIC dlaunch_library Threads::Threads Boost::headers dlaunch_openssl)

add_library(dlaunch_etcd STATIC)
dlaunch_add_folders(dlaunch_etcd etcd)
target_link_libraries(dlaunch_etcd PUBLIC dlaunch_common PRIVATE nlohmann_json::nlohmann_json)
if(DLAUNCH_SANITIZERS STREQUAL "thread" AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  target_compile_options(dlaunch_etcd PRIVATE -Wno-tsan)  # As for rendezvousd's HTTP server.
endif()

# Apart from the rest, so that CLI11's parser is compiled once and seldom.
add_library(dlaunch_arguments STATIC arguments.cpp)
target_link_libraries(dlaunch_arguments PUBLIC dlaunch_library CLI11::CLI11)

if(DLAUNCH_HAS_NCCL)
  add_library(dlaunch_nccl STATIC library/communicator.cpp library/real_nccl.cpp)
  add_library(dlaunch::nccl ALIAS dlaunch_nccl)
  set_target_properties(dlaunch_nccl PROPERTIES EXPORT_NAME nccl POSITION_INDEPENDENT_CODE ON)
  target_link_libraries(dlaunch_nccl PUBLIC dlaunch_library NCCL::nccl)

  add_executable(dlaunch-nccl-check library/nccl_check.cpp)
  target_link_libraries(dlaunch-nccl-check PRIVATE dlaunch_nccl dlaunch_common dlaunch_arguments)
  set_target_properties(dlaunch-nccl-check PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()
