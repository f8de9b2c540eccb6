# Installs BUILD under SCRATCH, moves it, and checks that a bundled package needs nothing from where it was built.
cmake_minimum_required(VERSION 3.25)

file(REMOVE_RECURSE ${SCRATCH})
execute_process(COMMAND ${CMAKE_COMMAND} --install ${BUILD} --prefix ${SCRATCH}/installed
                OUTPUT_QUIET COMMAND_ERROR_IS_FATAL ANY)
file(RENAME ${SCRATCH}/installed ${SCRATCH}/moved)

if(BUNDLED)
  file(GLOB_RECURSE library ${SCRATCH}/moved/libkiln.so)
  execute_process(COMMAND ${CMAKE_COMMAND} -E env --unset=LD_LIBRARY_PATH ldd ${library}
                  OUTPUT_VARIABLE loaded COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "[^\t\n]+ => [^\n]+" lines "${loaded}")
  foreach(line IN LISTS lines)
    string(FIND "${line}" "=> ${SCRATCH}/moved/" inside)
    if(inside EQUAL -1 AND NOT line MATCHES "^lib(c|m|mvec|dl|rt|pthread|util|resolv)\\.so")
      message(FATAL_ERROR "the package does not hold ${line}")
    endif()
  endforeach()
endif()
