#pragma once

// Modules: the base class, containers, layers and initializers.

#include <kiln/nn/activation.h>
#include <kiln/nn/attention.h>
#include <kiln/nn/averaged_model.h>
#include <kiln/nn/clone.h>
#include <kiln/nn/containers.h>
#include <kiln/nn/convolution.h>
#include <kiln/nn/dropout.h>
#include <kiln/nn/embedding.h>
#include <kiln/nn/exported.h>
#include <kiln/nn/init.h>
#include <kiln/nn/linear.h>
#include <kiln/nn/loss.h>
#include <kiln/nn/module.h>
#include <kiln/nn/normalization.h>
#include <kiln/nn/pooling.h>
#include <kiln/nn/quantize.h>
#include <kiln/nn/recurrent.h>
#include <kiln/nn/resize.h>
#include <kiln/nn/summary.h>
#include <kiln/nn/transformer.h>
#include <kiln/nn/weight_norm.h>
