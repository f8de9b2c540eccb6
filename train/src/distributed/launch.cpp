#include "distributed/launch.h"

#include <dlfcn.h>
#include <sched.h>

#include <filesystem>
#include <fstream>

#include "distributed/job.h"
#include "environment.h"
#include "parallel.h"
#include "require.h"

namespace kiln::distributed {
namespace {

/// The number of processes, if the launcher tells it.
std::optional<int64_t> launched_size() {
  for (const char* name : {"PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const auto size = environment::integer(name, 1)) return size;
  }
  return std::nullopt;
}

std::filesystem::path library_folder() {
  Dl_info library{};
  dladdr(reinterpret_cast<const void*>(&launched_size), &library);
  return std::filesystem::path(library.dli_fname).parent_path();
}

/// Where a rank may run. Host names would not do, since containers on one machine have their own.
struct Place {
  size_t machine;
  cpu_set_t cpus;
};

Place own_place() {
  Place place{};
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  place.machine = std::hash<std::string>()(boot);
  sched_getaffinity(0, sizeof place.cpus, &place.cpus);
  return place;
}

}  // namespace

Transport* open_transport() {
  const auto size = launched_size();
  const bool launched = size ? *size > 1 : environment::text("PMIX_RANK") || environment::text("PMI_PORT");
  if (!launched) return nullptr;
  void* library = dlopen((library_folder() / "libkiln_mpi.so").c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (library == nullptr) {
    fail(
        "distributed: a launcher started this program, but Kiln's MPI library does not load. Build Kiln with "
        "-DKILN_MPI=ON, and put MPI's own libraries on LD_LIBRARY_PATH. {}",
        dlerror());
  }
  Transport* transport = reinterpret_cast<decltype(&kiln_open_transport)>(dlsym(library, "kiln_open_transport"))();
  require(transport->size() == size.value_or(transport->size()),
          "distributed: the launcher started {} processes, but MPI sees {}. Use the mpirun of the MPI that Kiln was "
          "built with, or srun --mpi=pmi2",
          size.value_or(0), transport->size());
  return transport;
}

void share_machine() {
  std::vector<Place> places(job::size());
  const Place own = places[job::rank()] = own_place();
  job::all_reduce(places.data(), static_cast<int64_t>(places.size() * sizeof(Place) / sizeof(int64_t)), DType::Int64,
                  ReduceOp::Sum);
  int on_machine = 0;
  int on_cores = 0;
  for (const Place& place : places) {
    if (place.machine != own.machine) continue;
    cpu_set_t common;
    CPU_AND(&common, &own.cpus, &place.cpus);
    ++on_machine;
    on_cores += CPU_COUNT(&common) > 0 ? 1 : 0;
  }
  share_default_threads(std::max(on_cores, 1), on_machine);
}

}  // namespace kiln::distributed
