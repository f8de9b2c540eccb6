#include "distributed/launch.h"

#include <dlfcn.h>
#include <sched.h>

#include <filesystem>
#include <fstream>

#include "cpu_count.h"
#include "distributed/job.h"
#include "environment.h"
#include "log.h"
#include "openmp.h"
#include "parallel.h"
#include "require.h"

namespace kiln::distributed {
namespace {

/// The number of processes, if the launcher tells it.
std::optional<int64_t> launched_size() {
  for (const char* name : {"PMI_SIZE", "OMPI_COMM_WORLD_SIZE"}) {
    if (const auto size = environment::integer(name, 1)) return size;
  }
  // The tasks of an mpirun inside a Slurm job are its own helpers, one for each host.
  return environment::text("PMI_PORT") ? std::nullopt : environment::integer("SLURM_STEP_NUM_TASKS", 1);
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
  std::array<uint64_t, 16> quota_groups;  ///< The rest are 0.
};

Place own_place(const std::vector<CpuQuota>& quotas) {
  Place place{};
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  place.machine = std::hash<std::string>()(boot);
  place.cpus = openmp::unpinned_cpus();
  for (size_t i = 0; i < std::min(quotas.size(), place.quota_groups.size()); ++i)
    place.quota_groups[i] = quotas[i].group;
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
  if (transport->rank() == 0 && !transport->allows_threads()) {
    logging::warn(
        "distributed: MPI runs at MPI_THREAD_SINGLE, but Kiln computes on threads. Leave starting MPI to Kiln, or ask "
        "MPI_Init_thread for MPI_THREAD_SERIALIZED");
  }
  return transport;
}

void share_machine() {
  std::vector<Place> places(job::size());
  const std::vector<CpuQuota> quotas = cgroup_quotas();
  const Place own = places[job::rank()] = own_place(quotas);
  job::all_reduce(places.data(), static_cast<int64_t>(places.size() * sizeof(Place) / sizeof(int64_t)), DType::Int64,
                  ReduceOp::Sum);
  std::vector<uint64_t> quota_groups;
  int on_cores = 0;
  for (const Place& place : places) {
    if (place.machine != own.machine) continue;
    cpu_set_t common;
    CPU_AND(&common, &own.cpus, &place.cpus);
    quota_groups.insert(quota_groups.end(), place.quota_groups.begin(), place.quota_groups.end());
    on_cores += CPU_COUNT(&common) > 0 ? 1 : 0;
  }
  share_default_threads(std::max(on_cores, 1), quota_share(quotas, quota_groups));
}

}  // namespace kiln::distributed
