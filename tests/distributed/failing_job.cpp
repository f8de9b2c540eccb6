// failing_job HOW CHECKPOINT: trains for ever, but in the third step rank 1 throws, is killed or returns.

#include <kiln/kiln.h>

#include <csignal>
#include <iostream>

using namespace kiln;

int main(int /*argc*/, char** argv) try {
  const std::string how = argv[1];
  nn::Linear model(4, 2);
  const distributed::DataParallel parallel(model);
  int64_t step = 0;
  Checkpoint checkpoint;
  checkpoint.track("model", model).track("step", step);
  for (;; ++step) {
    checkpoint.save(argv[2]);
    if (step == 2 && distributed::rank() == 1) {
      if (how == "throws") throw Error("a bad sample");
      if (how == "killed") std::raise(SIGKILL);
      return 0;
    }
    sum(model(ones({3, 4}))).backward();
  }
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
