find_package(GTest CONFIG REQUIRED)
find_package(dlpack CONFIG REQUIRED)

# A program that tests Kiln. Its own code is not worth the optimizer's time.
function(kiln_test_program name)
  cmake_parse_arguments(PARSE_ARGV 1 program "" "" "SOURCES;USES")
  kiln_program(${name} SOURCES ${program_SOURCES} USES nlohmann_json::nlohmann_json ${program_USES})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests/support)
  target_compile_options(${name} PRIVATE -O0)
endfunction()

set(setting_avx2 ONEDNN_MAX_CPU_ISA=AVX2)
set(setting_sse41 ONEDNN_MAX_CPU_ISA=SSE41)
set(setting_reference KILN_ONEDNN_ENABLED=0)
set(setting_onednn KILN_KERNELS=onednn)
set(setting_unfused KILN_FUSION=0)

# Runs COMMAND natively and, unless ONCE is given, with AVX2 and under each of the settings above that ALSO names.
function(kiln_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test ONCE "" "COMMAND;ALSO")
  set(variants native)
  if(NOT test_ONCE)
    list(APPEND variants avx2 ${test_ALSO})
  endif()
  foreach(variant IN LISTS variants)
    add_test(NAME ${name}.${variant} COMMAND ${test_COMMAND})
    # Threads that spin while they wait crawl on a busy machine.
    set(settings OMP_WAIT_POLICY=passive ${setting_${variant}})
    set_tests_properties(${name}.${variant} PROPERTIES ENVIRONMENT "${settings}" TIMEOUT 600)
  endforeach()
endfunction()

# The examples and benchmarks, run as a user would.
file(GLOB sources CONFIGURE_DEPENDS programs/*.cpp)
kiln_test_program(programs_test SOURCES ${sources}
                  USES kiln_workloads ZLIB::ZLIB OpenMP::OpenMP_CXX GTest::gmock GTest::gtest_main)
target_compile_definitions(programs_test PRIVATE KILN_BIN_DIR="$<TARGET_FILE_DIR:kiln_bench>")
target_include_directories(programs_test PRIVATE ${PROJECT_SOURCE_DIR}/examples)
add_dependencies(programs_test kiln_examples kiln_bench cache_bench)
kiln_test(programs COMMAND programs_test)

# One program for each folder of the library that has tests.
foreach(folder IN ITEMS base cache engine autograd ops nn train)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(sources)
    kiln_test_program(${folder}_test SOURCES ${sources} USES kiln_internals GTest::gmock GTest::gtest_main)
    kiln_test(${folder} COMMAND ${folder}_test)
  endif()
endforeach()

target_link_libraries(ops_test PRIVATE dlpack::dlpack)
kiln_test(ops.onednn COMMAND ${CMAKE_COMMAND} -E env ${setting_onednn} $<TARGET_FILE:ops_test>
                             --gtest_filter=*/Operator.*:*Accuracy*:*NormDraws*:NormalizationDraws*:PreluDraws*:ResizeDraws*:MathDraws*:AttentionDraws*)

# The files that start threads, as one program for scripts/sanitize.sh.
if(KILN_SANITIZE STREQUAL thread)
  kiln_test_program(threads_test USES kiln_internals GTest::gmock GTest::gtest_main
                    SOURCES autograd/backward_test.cpp cache/allocations.cpp cache/models_test.cpp
                            cache/signature_cache_test.cpp nn/module_test.cpp nn/serving_test.cpp
                            train/collate_test.cpp train/data_test.cpp)
endif()

set_property(SOURCE nn/exported_test.cpp nn/torch_files_test.cpp programs/exported_programs_test.cpp train/npz_test.cpp
                    train/pytorch_steps_test.cpp PROPERTY COMPILE_DEFINITIONS
             KILN_TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")

# PyTorch's results, on every kind of kernel.
file(GLOB tables CONFIGURE_DEPENDS parity/tables/*.cpp)
add_library(parity_runner OBJECT parity/call.cpp parity/runner.cpp ${tables})
target_include_directories(parity_runner PRIVATE parity)
target_link_libraries(parity_runner PUBLIC kiln::kiln kiln_internals nlohmann_json::nlohmann_json)
kiln_compile_options(parity_runner)
target_compile_options(parity_runner PRIVATE -O0)
kiln_test_program(kiln_parity SOURCES parity/main.cpp USES parity_runner)
kiln_test_program(parity_test SOURCES parity/runner_test.cpp USES parity_runner GTest::gmock GTest::gtest_main)
target_compile_definitions(parity_test PRIVATE KILN_CASES_DIR="${CMAKE_CURRENT_SOURCE_DIR}/parity/cases")
kiln_test(parity.runner COMMAND parity_test)
file(GLOB sets CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/parity/cases parity/cases/*)
foreach(cases IN LISTS sets)
  kiln_test(parity.${cases} COMMAND kiln_parity ${CMAKE_CURRENT_SOURCE_DIR}/parity/cases/${cases}
            ALSO sse41 reference unfused onednn)
endforeach()

add_subdirectory(distributed)
add_subdirectory(docs)
add_subdirectory(onnx)
add_subdirectory(package)
add_subdirectory(release)
