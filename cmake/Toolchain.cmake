set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_CXX_FLAGS_RELEASE "-O2")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # With a base directory, checkouts in different folders share one cache.
  set(CMAKE_CXX_COMPILER_LAUNCHER env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" "${CCACHE}")
endif()

include_directories("${PROJECT_SOURCE_DIR}")
add_compile_definitions(_GLIBCXX_ASSERTIONS)
# Designated initializers leave fields out on purpose.
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wsign-conversion -Wno-missing-field-initializers
                    -fstack-protector-strong -ffunction-sections -fdata-sections)
add_link_options(-Wl,--gc-sections,--as-needed)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 reports both in correct uses of std::string and std::optional.
  add_compile_options(-Wno-restrict -Wno-maybe-uninitialized)
  # This one takes the source files of a unit for headers.
  add_compile_options(-Wno-subobject-linkage)
endif()
if(DLAUNCH_WERROR)
  add_compile_options(-Werror)
endif()

if(DLAUNCH_SANITIZERS)
  add_compile_options("-fsanitize=${DLAUNCH_SANITIZERS}" -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options("-fsanitize=${DLAUNCH_SANITIZERS}")
  set(DLAUNCH_STATIC_RUNTIME OFF)
endif()
