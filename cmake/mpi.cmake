# libkiln_mpi.so, which libkiln loads from its own folder when a launcher has started the program.
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)
add_library(kiln_mpi MODULE train/mpi/transport.cpp)
target_include_directories(kiln_mpi PRIVATE train/src $<TARGET_PROPERTY:kiln,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(kiln_mpi PRIVATE MPI::MPI_CXX)
kiln_compile_options(kiln_mpi)
add_dependencies(kiln kiln_mpi)
