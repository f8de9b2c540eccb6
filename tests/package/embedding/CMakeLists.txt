# Builds the quickstart with Kiln fetched from KILN_URL, and checks that Kiln leaves the project around it alone.
cmake_minimum_required(VERSION 3.25)
project(embedding LANGUAGES CXX)

function(read_settings result)
  foreach(name IN ITEMS BUILD_TYPE CXX_FLAGS CXX_FLAGS_RELEASE CXX_STANDARD EXE_LINKER_FLAGS EXPORT_COMPILE_COMMANDS
                        RUNTIME_OUTPUT_DIRECTORY LIBRARY_OUTPUT_DIRECTORY)
    string(APPEND settings "${name}=${CMAKE_${name}} ")
  endforeach()
  set(${result} "${settings}" PARENT_SCOPE)
endfunction()

read_settings(before)
include(FetchContent)
FetchContent_Declare(kiln GIT_REPOSITORY ${KILN_URL} GIT_TAG main OVERRIDE_FIND_PACKAGE)
FetchContent_MakeAvailable(kiln)
read_settings(after)

if(NOT before STREQUAL after)
  message(FATAL_ERROR "Kiln changed the project's settings from\n${before}\nto\n${after}")
endif()
get_target_property(options kiln::kiln INTERFACE_COMPILE_OPTIONS)
get_target_property(definitions kiln::kiln INTERFACE_COMPILE_DEFINITIONS)
if(options OR definitions)
  message(FATAL_ERROR "kiln::kiln passes on flags: ${options} ${definitions}")
endif()
get_directory_property(folders DIRECTORY ${kiln_SOURCE_DIR} SUBDIRECTORIES)
if(folders MATCHES "/(tests|examples|benchmarks)(;|$)")
  message(FATAL_ERROR "Kiln builds more than the library: ${folders}")
endif()

add_subdirectory(${kiln_SOURCE_DIR}/examples/quickstart quickstart)
