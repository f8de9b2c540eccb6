add_library(kiln_workloads OBJECT workloads.cpp)
target_include_directories(kiln_workloads PUBLIC .)
target_link_libraries(kiln_workloads PUBLIC kiln::kiln)
kiln_compile_options(kiln_workloads)

kiln_program(kiln_bench SOURCES kiln_bench.cpp USES kiln_workloads CLI11::CLI11 nlohmann_json::nlohmann_json)
kiln_program(fma_peak SOURCES fma_peak.cpp USES kiln_internals hwy::hwy)
target_include_directories(fma_peak PRIVATE .)
kiln_program(cache_bench SOURCES cache_bench.cpp USES kiln_internals CLI11::CLI11)
