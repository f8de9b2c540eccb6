#pragma once

// Datasets, their file formats, augmentation, samplers and the loader.

#include <kiln/data/collate.h>
#include <kiln/data/dataset.h>
#include <kiln/data/formats.h>
#include <kiln/data/image_folder.h>
#include <kiln/data/loader.h>
#include <kiln/data/sampler.h>
#include <kiln/data/transforms.h>
