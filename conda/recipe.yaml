# Builds the checkout as a conda package, with rattler-build. docs/install.md has the command.
package:
  name: kiln
  version: 0.1.0  # The test below compares it with the library's.

source:
  path: ..

build:
  number: 0
  script:
    - >-
      cmake -B conda-build -G Ninja $CMAKE_ARGS -DCMAKE_INSTALL_PREFIX="$PREFIX" -DCMAKE_INSTALL_LIBDIR=lib
      -DCMAKE_PREFIX_PATH="$PREFIX" -DKILN_BUILD_TESTS=OFF -DKILN_BUILD_PROGRAMS=OFF -DKILN_BUNDLE_DEPENDENCIES=OFF
    - cmake --build conda-build --parallel "$CPU_COUNT"
    - cmake --install conda-build

requirements:
  build:
    - gxx_linux-64 14.*
    - sysroot_linux-64 2.28.*
    - cmake >=3.25
    - ninja
  host:
    - onednn 3.13.* omp*
    - llvm-openmp
    - _openmp_mutex * *_llvm
    - eigen
    - tbb-devel
    - spdlog
    - fmt
    - libhwy
    - nlohmann_json
    - libcrc32c
    - libprotobuf
    - zlib
    - libzip >=1.10
    - libjpeg-turbo
    - libpng
    - indicators
  run:
    - onednn * omp*
    - _openmp_mutex * *_llvm
  # Only their headers are used.
  ignore_run_exports:
    from_package: [eigen, libprotobuf]

tests:
  - files:
      source: [examples/quickstart/]
    requirements:
      run: [cxx-compiler, cmake, ninja, pkg-config]
    script:
      - pkg-config --exact-version="$PKG_VERSION" kiln
      - cmake -S examples/quickstart -B quickstart -G Ninja -DCMAKE_PREFIX_PATH="$PREFIX"
      - cmake --build quickstart
      - quickstart/quickstart

about:
  summary: A C++20 deep-learning engine that trains on CPUs
  license: Apache-2.0
  license_file: LICENSE
