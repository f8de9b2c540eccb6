find_package(GTest CONFIG REQUIRED)

# One program for each folder of the library that has tests.
foreach(folder IN ITEMS base cache engine autograd ops nn train)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(sources)
    kiln_program(${folder}_test SOURCES ${sources} USES kiln_internals GTest::gmock GTest::gtest_main)
    target_include_directories(${folder}_test PRIVATE support)
    # The tests' own code is not worth the optimizer's time.
    target_compile_options(${folder}_test PRIVATE -O0)
    add_test(NAME ${folder} COMMAND ${folder}_test)
  endif()
endforeach()
