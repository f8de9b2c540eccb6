#pragma once

// Optimizers, schedules of their learning rates, and gradient clipping.

#include <kiln/optim/adam.h>
#include <kiln/optim/clip.h>
#include <kiln/optim/lbfgs.h>
#include <kiln/optim/optimizer.h>
#include <kiln/optim/plateau.h>
#include <kiln/optim/rmsprop.h>
#include <kiln/optim/schedule.h>
#include <kiln/optim/sgd.h>
