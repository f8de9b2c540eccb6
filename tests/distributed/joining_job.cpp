// joining_job HOW: comes to MPI in one of several ways, or not at all, and prints the size of its job.

#include <kiln/kiln.h>
#include <mpi.h>
#include <unistd.h>

#include <future>
#include <iostream>

using namespace kiln;

int main(int /*argc*/, char** argv) try {
  const std::string how = argv[1];
  if (how == "single" || how == "funneled") {
    int granted = 0;
    MPI_Init_thread(nullptr, nullptr, how == "single" ? MPI_THREAD_SINGLE : MPI_THREAD_FUNNELED, &granted);
    std::atexit([] { MPI_Finalize(); });
  }
  if (how == "own_seeds") manual_seed(getpid());
  const auto parts = data::random_split(data::TensorDataset(arange(100)), {70, 30});
  data::DataLoader loader(parts[0], {.batch_size = 70, .num_workers = 0});
  if (how == "alone") {
    std::cout << "samples " << loader.peek().input.numel() << '\n';
    return 0;
  }
  std::cout << "ranks " + std::to_string(distributed::world_size()) + '\n';
  if (how != "single") std::async(std::launch::async, distributed::barrier).get();
} catch (const Error& error) {
  std::cerr << error.what() + std::string("\n");
  return 1;
}
