# Builds the project in SOURCE against the package in PREFIX, and checks that its loss falls by more than half.
cmake_minimum_required(VERSION 3.25)

execute_process(COMMAND ${CMAKE_COMMAND} -S ${SOURCE} -B ${BUILD} -G ${GENERATOR} -DCMAKE_PREFIX_PATH=${PREFIX}
                        -DCMAKE_CXX_COMPILER=${COMPILER} "-DCMAKE_CXX_FLAGS=-Wall -Wpedantic -Werror"
                        -DCMAKE_NO_SYSTEM_FROM_IMPORTED=ON
                COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ${CMAKE_COMMAND} --build ${BUILD} COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ${BUILD}/quickstart OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)

# CMake compares real numbers but cannot halve one, so the two bounds are fixed.
string(REGEX MATCHALL "[0-9][0-9.e-]*" losses "${output}")
list(GET losses 0 first)
list(GET losses -1 last)
if(NOT output MATCHES "^(loss [^\n]+\n)+$" OR NOT first GREATER 0.5 OR NOT last LESS 0.25)
  message(FATAL_ERROR "the loss must fall from above 0.5 to below 0.25, but the output is:\n${output}")
endif()
