// Teaches the trainer the square of a number, from C.

#include <stdio.h>

#include "trainer.h"

enum { kRows = 256, kSteps = 300 };

static int fail(void) {
  fprintf(stderr, "%s\n", trainer_error());
  return 1;
}

int main(void) {
  float inputs[kRows];
  float targets[kRows];
  for (int i = 0; i < kRows; ++i) {
    inputs[i] = (4.0F * (float)i / kRows) - 2;
    targets[i] = inputs[i] * inputs[i];
  }

  struct Trainer* trainer = trainer_create(1, 1);
  if (trainer == NULL) return fail();
  float loss = 0;
  for (int step = 0; step < kSteps; ++step) {
    if (trainer_step(trainer, inputs, targets, kRows, &loss) != 0) return fail();
  }

  const float question = 1.5F;
  float answer = 0;
  if (trainer_predict(trainer, &question, 1, &answer) != 0) return fail();
  printf("1.5 squared is about %.2f\n", answer);
  if (trainer_predict(trainer, &question, -1, &answer) != 0) printf("refused: %s\n", trainer_error());
  trainer_destroy(trainer);
  return 0;
}
