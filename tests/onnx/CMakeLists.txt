file(GLOB sources CONFIGURE_DEPENDS *.cpp)
kiln_test_program(onnx_test SOURCES ${sources} USES GTest::gmock GTest::gtest_main)
target_include_directories(onnx_test PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_compile_definitions(onnx_test PRIVATE KILN_PROGRAMS_DIR="${PROJECT_SOURCE_DIR}/tests/parity/cases/programs")

# KILN_ONNX_PYTHON is a Python with the packages of environment.yml.
set(checked sh -c "exec \"\${KILN_ONNX_PYTHON:-python3}\" \"$@\"" sh ${CMAKE_CURRENT_SOURCE_DIR}/check.py)
kiln_test(onnx.models ONCE COMMAND ${checked} $<TARGET_FILE:onnx_test>)
kiln_test(onnx.operators ONCE COMMAND ${checked} $<TARGET_FILE:ops_test> --gtest_filter=*ExportsToOnnx*)
