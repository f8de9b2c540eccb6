#pragma once

// CMake reads the project's version from here. Before version 1, a minor version may break the interface.
#define KILN_VERSION_MAJOR 0
#define KILN_VERSION_MINOR 1
#define KILN_VERSION_PATCH 0
