# Names everything that a build lacks in one message, with the commands that install it. Somebody who runs
# `pip install` has read no list of requirements.

# dlaunch_require(IS_THERE WHAT DEBIAN_PACKAGE CONDA_PACKAGE): notes WHAT as missing unless the variable IS_THERE is true.
macro(dlaunch_require is_there what debian conda)
  if(NOT ${is_there})
    list(APPEND missing_names "${what}")
    list(APPEND missing_debian "${debian}")
    list(APPEND missing_conda "${conda}")
  endif()
endmacro()

function(dlaunch_stop_if_missing)
  if(NOT missing_names)
    return()
  endif()
  list(JOIN missing_names ", " names)
  list(JOIN missing_debian " " debian)
  list(JOIN missing_conda " " conda)
  # CMake leaves indented lines as they are.
  message(FATAL_ERROR
    " Building dlaunch needs what this machine lacks: ${names}.\n"
    " On Debian or Ubuntu:  sudo apt-get install ${debian}\n"
    " Without root, in an active conda environment:  conda install -c conda-forge ${conda}\n"
    " A wheel needs none of this; docs/installing.md says how to make one.")
endfunction()

macro(dlaunch_enable_compiler)
  # enable_language would stop with advice on CMake's variables.
  if(NOT CMAKE_CXX_COMPILER AND NOT CMAKE_TOOLCHAIN_FILE)
    separate_arguments(compiler_words UNIX_COMMAND "$ENV{CXX}")
    list(POP_FRONT compiler_words chosen_compiler)
    if(chosen_compiler)
      find_program(some_compiler "${chosen_compiler}" NO_CACHE)
    else()
      find_program(some_compiler NAMES c++ g++ clang++ CC icpx NO_CACHE)
    endif()
    dlaunch_require(some_compiler "a C++ compiler" g++ cxx-compiler)
    dlaunch_stop_if_missing()
  endif()
  enable_language(CXX)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
    dlaunch_require(FALSE "GCC 12 or later, named in CXX (${CMAKE_CXX_COMPILER} is ${CMAKE_CXX_COMPILER_VERSION})"
                    g++-12 cxx-compiler)
    dlaunch_stop_if_missing()
  endif()
endmacro()
