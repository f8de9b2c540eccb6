#pragma once

// CMake reads the project's version from here. A later version compiles every program that an earlier one did.
#define KILN_VERSION_MAJOR 0
#define KILN_VERSION_MINOR 1
#define KILN_VERSION_PATCH 0
