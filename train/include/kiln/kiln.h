#pragma once

// All of Kiln, except the headers that need another library: dlpack.h, eigen.h and gtest.h.

#include <kiln/autocast.h>
#include <kiln/autograd.h>
#include <kiln/cache.h>
#include <kiln/checkpoint.h>
#include <kiln/checks.h>
#include <kiln/data.h>
#include <kiln/distributed.h>
#include <kiln/distributions.h>
#include <kiln/error.h>
#include <kiln/functional.h>
#include <kiln/gradcheck.h>
#include <kiln/graph.h>
#include <kiln/image.h>
#include <kiln/nn.h>
#include <kiln/onnx.h>
#include <kiln/ops.h>
#include <kiln/optim.h>
#include <kiln/profiler.h>
#include <kiln/progress.h>
#include <kiln/random.h>
#include <kiln/recompute.h>
#include <kiln/serialize.h>
#include <kiln/settings.h>
#include <kiln/tensor.h>
#include <kiln/tensorboard.h>
#include <kiln/version.h>
