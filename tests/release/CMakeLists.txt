# What version 0.1.0 wrote, and a program written for it.
kiln_test_program(release_test SOURCES files_test.cpp USES GTest::gmock GTest::gtest_main)
target_compile_definitions(release_test PRIVATE KILN_RELEASE_FILES="${CMAKE_CURRENT_SOURCE_DIR}/0.1.0/")
kiln_test(release.files COMMAND release_test ALSO reference)

kiln_test_program(released_program SOURCES 0.1.0/program.cpp USES Eigen3::Eigen GTest::gmock)
kiln_test(release.program COMMAND released_program)
