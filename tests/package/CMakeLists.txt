# Kiln as its users get it: the README's program, the public headers under other compilers, and the installed package.

set(readme ${PROJECT_SOURCE_DIR}/README.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${readme})
file(READ ${readme} text)
if(NOT text MATCHES "```cpp\n([^`]*)```")
  message(FATAL_ERROR "README.md has no C++ block to test")
endif()
set(program "${CMAKE_MATCH_1}")
file(CONFIGURE OUTPUT readme.cpp CONTENT "@program@" @ONLY)
kiln_test_program(readme_test SOURCES ${CMAKE_CURRENT_BINARY_DIR}/readme.cpp)
kiln_test(readme COMMAND readme_test)
set_tests_properties(readme.native readme.avx2 PROPERTIES PASS_REGULAR_EXPRESSION "accuracy (1|0\\.9[5-9][0-9]*)\n")

# A sanitized library links only into sanitized programs.
if(NOT KILN_INSTALL OR KILN_SANITIZE)
  return()
endif()

# The oldest GCC that the headers support, and the pinned Clang, are tried where they are installed.
find_program(KILN_OLDEST_GCC g++-12)
find_program(KILN_CLANG clang++-22)
set(compilers own)
set(compiler_own ${CMAKE_CXX_COMPILER})
if(KILN_OLDEST_GCC)
  list(APPEND compilers gcc12)
  set(compiler_gcc12 ${KILN_OLDEST_GCC})
endif()

set(scratch ${CMAKE_CURRENT_BINARY_DIR}/scratch)
add_test(NAME package.install COMMAND ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR} -DSCRATCH=${scratch}
                                      -DBUNDLED=${KILN_BUNDLE_DEPENDENCIES} -P ${CMAKE_CURRENT_SOURCE_DIR}/install.cmake)
add_test(NAME package.remove COMMAND ${CMAKE_COMMAND} -E rm -rf ${scratch})
set_tests_properties(package.install PROPERTIES FIXTURES_SETUP package)
set_tests_properties(package.remove PROPERTIES FIXTURES_CLEANUP package)

foreach(name IN LISTS compilers)
  if(name STREQUAL own OR KILN_BUNDLE_DEPENDENCIES)
    add_test(NAME package.quickstart.${name}
             COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR}/examples/quickstart -DBUILD=${scratch}/${name}
                     -DPREFIX=${scratch}/moved -DCOMPILER=${compiler_${name}} -DGENERATOR=${CMAKE_GENERATOR}
                     -P ${CMAKE_CURRENT_SOURCE_DIR}/quickstart.cmake)
    add_test(NAME package.pkg_config.${name}
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/pkg_config.sh ${scratch}/moved ${compiler_${name}} ${scratch}/pc_${name})
    set_tests_properties(package.quickstart.${name} package.pkg_config.${name}
                         PROPERTIES FIXTURES_REQUIRED package ENVIRONMENT OMP_WAIT_POLICY=passive)
  endif()
endforeach()

# Only configures, since building would compile the whole library again.
add_test(NAME package.embedding
         COMMAND ${CMAKE_COMMAND} -S ${CMAKE_CURRENT_SOURCE_DIR}/embedding -B ${scratch}/embedding -G ${CMAKE_GENERATOR}
                 -DKILN_URL=unused -DFETCHCONTENT_SOURCE_DIR_KILN=${PROJECT_SOURCE_DIR}
                 -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER} "-DCMAKE_PREFIX_PATH=${CMAKE_PREFIX_PATH}")
set_tests_properties(package.embedding PROPERTIES FIXTURES_REQUIRED package)

if(KILN_CLANG)
  add_test(NAME package.headers.clang COMMAND ${KILN_CLANG} -std=c++20 -fsyntax-only -Wall -Wpedantic -Werror
                                              -I${scratch}/moved/include ${CMAKE_CURRENT_BINARY_DIR}/readme.cpp)
  set_tests_properties(package.headers.clang PROPERTIES FIXTURES_REQUIRED package)
endif()
