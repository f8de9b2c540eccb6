#pragma once

// A small regression network behind a C interface, as a simulation code would embed one.

#ifdef __cplusplus
extern "C" {
#endif

struct Trainer;

/// Null on failure.
struct Trainer* trainer_create(int inputs, int outputs);
void trainer_destroy(struct Trainer* trainer);

// The arrays are row-major. These two return 0, or -1 on failure.

int trainer_step(struct Trainer* trainer, const float* inputs, const float* targets, int rows, float* loss);
int trainer_predict(struct Trainer* trainer, const float* inputs, int rows, float* outputs);

/// The reason for this thread's last failure.
const char* trainer_error(void);

#ifdef __cplusplus
}
#endif
