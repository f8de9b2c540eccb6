#pragma once

// Every operator.

#include <kiln/ops/activation.h>
#include <kiln/ops/arithmetic.h>
#include <kiln/ops/attention.h>
#include <kiln/ops/batch_norm.h>
#include <kiln/ops/convolution.h>
#include <kiln/ops/creation.h>
#include <kiln/ops/dropout.h>
#include <kiln/ops/embedding_bag.h>
#include <kiln/ops/indexing.h>
#include <kiln/ops/join.h>
#include <kiln/ops/linalg.h>
#include <kiln/ops/linear.h>
#include <kiln/ops/loss.h>
#include <kiln/ops/lrn.h>
#include <kiln/ops/math.h>
#include <kiln/ops/matmul.h>
#include <kiln/ops/normalization.h>
#include <kiln/ops/pooling.h>
#include <kiln/ops/prelu.h>
#include <kiln/ops/print.h>
#include <kiln/ops/recurrent.h>
#include <kiln/ops/reduction.h>
#include <kiln/ops/resize.h>
#include <kiln/ops/shape.h>
#include <kiln/ops/softmax.h>
#include <kiln/ops/subscript.h>
