# A project of its own, to copy. docs/install.md shows how to build it.
cmake_minimum_required(VERSION 3.25)
project(quickstart LANGUAGES CXX)

find_package(kiln 0.1 REQUIRED)

add_executable(quickstart quickstart.cpp)
target_link_libraries(quickstart PRIVATE kiln::kiln)
