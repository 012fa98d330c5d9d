find_package(Threads REQUIRED)
find_package(Boost 1.81 CONFIG REQUIRED)
find_package(CLI11 2.1 CONFIG REQUIRED)
find_package(nlohmann_json 3.10 CONFIG REQUIRED)
find_package(OpenSSL 3 REQUIRED)
# Only the headers of these two: what is used of them is compiled in, so that no node needs their shared libraries.
find_package(fmt 9 CONFIG REQUIRED)
find_package(spdlog 1.10 CONFIG REQUIRED)
include_directories(SYSTEM "$<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>"
                    "$<TARGET_PROPERTY:spdlog::spdlog,INTERFACE_INCLUDE_DIRECTORIES>")
add_compile_definitions(SPDLOG_FMT_EXTERNAL=1)
# Only the header: the library is loaded at run time, by jobs that ask for CPU binding.
find_path(HWLOC_INCLUDE_DIR hwloc.h REQUIRED)

if(DLAUNCH_SERVICE)
  find_package(SQLite3 3.24 REQUIRED)
  find_path(SYSTEMD_INCLUDE_DIR systemd/sd-daemon.h)
  find_library(SYSTEMD_LIBRARY systemd)
endif()

# Without these two, everything but the NCCL library and its programs is built.
if(DLAUNCH_NCCL)
  include("${CMAKE_CURRENT_LIST_DIR}/Nccl.cmake")
endif()
if(TARGET NCCL::nccl)
  set(DLAUNCH_HAS_NCCL ON)
else()
  set(DLAUNCH_HAS_NCCL OFF)
  message(STATUS "Without CUDA and NCCL, dlaunch::nccl and dlaunch-nccl-check are left out")
endif()

# dlaunch starts once per job, and loading shared libraries would be much of its time. A target opts in to
# the archives with this property. The daemon does not, and so gets the system's security updates.
add_library(dlaunch_openssl INTERFACE)
target_include_directories(dlaunch_openssl SYSTEM INTERFACE "${OPENSSL_INCLUDE_DIR}")
get_filename_component(openssl_folder "${OPENSSL_SSL_LIBRARY}" DIRECTORY)
set(archives OpenSSL::SSL)
if(EXISTS "${openssl_folder}/libssl.a")
  # Newer builds of libcrypto.a need these two.
  find_library(ZLIB_ARCHIVE libz.a)
  find_library(ZSTD_ARCHIVE libzstd.a)
  set(archives "${openssl_folder}/libssl.a" "${openssl_folder}/libcrypto.a" ${ZLIB_ARCHIVE} ${ZSTD_ARCHIVE})
  list(FILTER archives EXCLUDE REGEX "NOTFOUND$")
elseif(DLAUNCH_STATIC_RUNTIME STREQUAL "REQUIRED")
  message(FATAL_ERROR "A portable dlaunch needs libssl.a in ${openssl_folder}; install OpenSSL's static libraries")
endif()
set(wants_archives "$<BOOL:$<TARGET_PROPERTY:DLAUNCH_STATIC_RUNTIME>>")
foreach(archive IN LISTS archives)
  target_link_libraries(dlaunch_openssl INTERFACE "$<${wants_archives}:${archive}>")
endforeach()
target_link_libraries(dlaunch_openssl INTERFACE "$<$<NOT:${wants_archives}>:OpenSSL::SSL>" ${CMAKE_DL_LIBS})
target_link_options(dlaunch_openssl INTERFACE "$<${wants_archives}:SHELL:-static-libstdc++ -static-libgcc>")
