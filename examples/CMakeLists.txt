# Parsing flags is most of what an example would otherwise spend compiling.
add_library(kiln_example_support OBJECT support/command_line.cpp support/fashion.cpp)
target_link_libraries(kiln_example_support PUBLIC kiln::kiln PRIVATE CLI11::CLI11)
target_include_directories(kiln_example_support PUBLIC .)
target_compile_definitions(kiln_example_support PUBLIC KILN_DATA_DIR="${PROJECT_SOURCE_DIR}/data")
kiln_compile_options(kiln_example_support)
target_compile_options(kiln_example_support PRIVATE -O0)

set(examples alexnet autoencoder custom_operator fashion_mnist fashion_scenes fashion_to_png fine_tune
             fine_tune_exported language_model physics ppo quantize segmentation serve small_resnet
             variable_size vision_transformer wgan)
foreach(example IN LISTS examples)
  kiln_program(${example} SOURCES ${example}.cpp USES kiln_example_support)
endforeach()
kiln_program(tutorial SOURCES tutorial.cpp)
add_custom_target(kiln_examples DEPENDS ${examples} tutorial)
