# dlaunch_add_folders(TARGET FOLDER... [EXCEPT FILE...]): the target gets each folder's source files.
#
# A folder is compiled as one unit, so that its headers are parsed and its templates optimized once. That makes a
# build from scratch several times as fast. Names in unnamed namespaces must therefore be unique within a folder.
function(dlaunch_add_folders target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" EXCEPT)
  list(TRANSFORM arg_EXCEPT PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/")
  foreach(folder IN LISTS arg_UNPARSED_ARGUMENTS)
    get_filename_component(path "${folder}" ABSOLUTE)
    file(GLOB sources CONFIGURE_DEPENDS "${path}/*.cpp")
    list(REMOVE_ITEM sources ${arg_EXCEPT} "")
    file(RELATIVE_PATH group "${PROJECT_SOURCE_DIR}" "${path}")
    string(MAKE_C_IDENTIFIER "${group}" group)
    set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
    target_sources(${target} PRIVATE ${sources})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${DLAUNCH_UNITY} UNITY_BUILD_MODE GROUP)
endfunction()

# dlaunch_embed_script(TARGET FOLDER/NAME FILE...): compiles files into the target as text, through FOLDER/NAME.cpp.in.
# There, @STEM@ stands for the text of the file with that stem.
function(dlaunch_embed_script target template)
  foreach(file IN LISTS ARGN)
    get_filename_component(stem "${file}" NAME_WE)
    file(READ "${file}" ${stem})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${file}")
  endforeach()
  get_filename_component(name "${template}" NAME)
  configure_file(${template}.cpp.in ${name}.cpp @ONLY)
  target_sources(${target} PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp")
endfunction()
