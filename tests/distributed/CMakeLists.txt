# Every rank runs the whole of distributed_test. Without a launcher it is a job of one rank.
kiln_test_program(distributed_test SOURCES ranks_test.cpp sampler_test.cpp USES GTest::gmock GTest::gtest_main)
set_property(SOURCE ranks_test.cpp PROPERTY COMPILE_DEFINITIONS KILN_TESTS_DIR="${PROJECT_SOURCE_DIR}/tests")
kiln_test(distributed.one_rank COMMAND distributed_test)
if(NOT KILN_MPI)
  return()
endif()

set(program $<TARGET_FILE:distributed_test> --gtest_brief=1)
kiln_test(distributed.two_ranks COMMAND ${MPIEXEC_EXECUTABLE} -n 2 ${program})
# The third rank chooses other kernels and weight layouts, where the machine has AVX-512.
kiln_test(distributed.three_ranks ONCE
          COMMAND ${MPIEXEC_EXECUTABLE} -n 2 ${program} : -n 1 env ${setting_avx2} ${program})

# Whole jobs, seen from outside.
kiln_test_program(failing_job SOURCES failing_job.cpp)
kiln_test_program(joining_job SOURCES joining_job.cpp USES MPI::MPI_CXX)
kiln_test_program(launch_test SOURCES launch_test.cpp USES ZLIB::ZLIB GTest::gmock GTest::gtest_main)
target_compile_definitions(launch_test PRIVATE KILN_BIN_DIR="$<TARGET_FILE_DIR:kiln_bench>"
                                               KILN_MPIEXEC="${MPIEXEC_EXECUTABLE}")
add_dependencies(launch_test failing_job joining_job fashion_mnist kiln_bench)
kiln_test(distributed.launch ONCE COMMAND launch_test)
