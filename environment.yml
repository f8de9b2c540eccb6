# Everything that builds, checks and runs Kiln. `./run` creates it in .env/.
name: kiln
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Libraries
  - onednn=3.13.4=omp*
  - llvm-openmp=22.1.8
  - _openmp_mutex=4.5=*_llvm  # Runs OpenMP on LLVM's runtime, whose idle threads yield to other programs.
  - eigen=5.0.1
  - tbb-devel=2023.1.0
  - spdlog=1.17.0
  - libhwy=1.4.0
  - nlohmann_json=3.12.0
  - libcrc32c=1.1.2
  - libprotobuf=7.35.1  # Only its headers.
  - zlib=1.3.2
  - libzip=1.12.1
  - libjpeg-turbo=3.2.0
  - libpng=1.6.59
  - cli11=2.7.2
  - indicators=2.3
  - dlpack=1.3
  - mpich=5.0.1
  - gtest=1.17.0
  - gmock=1.17.0
  # Tools
  - gxx=14.3.0
  - cmake=4.4.4
  - ninja=1.13.2
  - ccache=4.14
  - patchelf=0.19.2
  - pkg-config=0.29.2
  - clang-tools=22.1.0
  - clang-22=22.1.0  # The built-in headers that clang-tidy needs.
  - ruff=0.16.9
  - mypy=2.3.0
