#pragma once

// Optimizers, and schedules of their learning rates.

#include <kiln/optim/optimizer.h>
#include <kiln/optim/schedule.h>
#include <kiln/optim/sgd.h>
