#pragma once

// Datasets, their file formats and the loader.

#include <kiln/data/dataset.h>
#include <kiln/data/idx.h>
#include <kiln/data/loader.h>
