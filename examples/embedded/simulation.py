"""Teaches the trainer the square of a number, from Python. The argument is the path of libtrainer.so."""

import ctypes
import sys

ROWS = 256
STEPS = 300


def main() -> None:
    library = ctypes.CDLL(sys.argv[1])
    library.trainer_create.restype = ctypes.c_void_p
    library.trainer_error.restype = ctypes.c_char_p

    def require(succeeded: bool) -> None:
        if not succeeded:
            raise SystemExit(library.trainer_error().decode())

    inputs = (ctypes.c_float * ROWS)(*(4 * i / ROWS - 2 for i in range(ROWS)))
    targets = (ctypes.c_float * ROWS)(*(x * x for x in inputs))
    trainer = ctypes.c_void_p(library.trainer_create(1, 1))
    require(bool(trainer))
    loss, question, answer = ctypes.c_float(), ctypes.c_float(1.5), ctypes.c_float()
    for _ in range(STEPS):
        require(library.trainer_step(trainer, inputs, targets, ROWS, ctypes.byref(loss)) == 0)

    require(library.trainer_predict(trainer, ctypes.byref(question), 1, ctypes.byref(answer)) == 0)
    print(f"1.5 squared is about {answer.value:.2f}")
    if library.trainer_predict(trainer, ctypes.byref(question), -1, ctypes.byref(answer)) != 0:
        print("refused:", library.trainer_error().decode())
    library.trainer_destroy(trainer)


if __name__ == "__main__":
    main()
