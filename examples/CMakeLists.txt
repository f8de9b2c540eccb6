kiln_program(fashion_mnist SOURCES fashion_mnist.cpp USES CLI11::CLI11)
target_compile_definitions(fashion_mnist PRIVATE KILN_DATA_DIR="${PROJECT_SOURCE_DIR}/data")

kiln_program(variable_size SOURCES variable_size.cpp USES CLI11::CLI11)
