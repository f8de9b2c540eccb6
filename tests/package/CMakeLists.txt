# Kiln as its users get it: the README's program.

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
