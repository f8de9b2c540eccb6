#include "primitive.h"

#include <kiln/settings.h>
#include <omp.h>
#include <sys/mman.h>

#include <array>
#include <atomic>
#include <future>
#include <optional>
#include <set>

#include "fork_and_exit.h"
#include "log.h"
#include "openmp.h"
#include "profile.h"

namespace kiln {
namespace {

const dnnl::engine& cpu_engine() {
  static const auto* const engine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *engine;
}

/// oneDNN may crash if memory runs out while it generates code.
bool has_room_for_code() {
  constexpr size_t kRoom = size_t{32} << 20;
  void* room = mmap(nullptr, kRoom, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return room != MAP_FAILED && munmap(room, kRoom) == 0;
}

/// Keeps the name for as long as a profile may need it, and says once if it is one of oneDNN's scalar kernels.
const char* note_kernel(const cache::SignatureCache& owner, const std::string& name) {
  static std::mutex mutex;
  static auto* const seen = new std::set<std::pair<const void*, std::string>>;
  const std::scoped_lock lock(mutex);
  const auto [entry, is_new] = seen->emplace(&owner, name);
  // A new kind of kernel brings new static objects of oneDNN's.
  if (is_new) process::watch_for_exit();
  if (is_new && name.starts_with("ref") && name.ends_with("any")) {
    logging::warn(fmt::format("{} {} runs on oneDNN's slow reference kernel ({}) for these sizes and options",
                              owner.op(), owner.direction(), name));
  }
  return entry->second.c_str();
}

}  // namespace

Primitive::Primitive(const cache::SignatureCache& owner, Describe describe, double flops)
    : owner_(&owner), threads_(openmp::granted_team(available_threads())), flops_(flops) {
  const profile::Span span({owner.op(), owner.direction(), "(creation)"});
  const process::Busy busy;
  const auto refuse = [&](std::string_view cause) { fail("{} {}: {}", owner.op(), owner.direction(), cause); };
  if (process::is_exiting()) refuse("oneDNN has shut down; run the forward pass again, or finish this before exit");
  if (!has_room_for_code()) pool::release();
  if (!has_room_for_code()) refuse("out of memory for oneDNN's generated code");
  try {
    try {
      create(describe);
    } catch (const dnnl::error&) {
      // oneDNN's code generator keeps an error for the life of the thread, and fails all later kernels there.
      std::async(std::launch::async, [&] { create(describe); }).get();
    }
  } catch (const dnnl::error& error) {
    if (error.status == dnnl_out_of_memory) refuse("out of memory for oneDNN's generated code");
    refuse(fmt::format("no kernel supports these sizes and options on this CPU (oneDNN status {})",
                       static_cast<int>(error.status)));
  }
  if (logging::debug_enabled()) {
    logging::debug(fmt::format("created {} {} for {} on {}", owner.op(), owner.direction(), shape_, kernel_));
  }
}

void Primitive::create(Describe describe) {
  const openmp::ExactTeam team(threads_);
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  const dnnl::primitive_desc_base descriptor = describe(cpu_engine(), attributes);
  primitive_ = dnnl::primitive(descriptor.get());
  descriptor_ = primitive_.get_primitive_desc();
  scratchpad_bytes_ = descriptor.scratchpad_desc().get_size();
  kernel_ = note_kernel(*owner_, descriptor.impl_info_str());
  const dnnl::memory::desc source = descriptor.src_desc(0);
  shape_ = (source.is_zero() ? descriptor.diff_src_desc(0) : source).get_dims();
}

dnnl::memory::desc Primitive::desc(int argument) const {
  dnnl_memory_desc_t copy = nullptr;
  dnnl_memory_desc_clone(&copy, dnnl_primitive_desc_query_md(descriptor_, dnnl_query_exec_arg_md, argument));
  return {copy};
}

void Primitive::run(std::span<const Argument> arguments) const {
  // oneDNN sets some things up, under locks of its own, when they first run.
  std::optional<process::Busy> busy;
  if (!std::atomic_ref(has_run_).load()) busy.emplace();
  // Not kept for the thread, whose last destructors may still compute.
  const dnnl::stream stream(cpu_engine());
  const profile::Span span({owner_->op(), owner_->direction(), kernel_}, shape_, flops_);

  std::array<dnnl_exec_arg_t, kMostArguments> bound{};
  int count = 0;
  dnnl_status_t status = dnnl_success;
  const auto bind = [&](const Argument& given) {
    if (given.data == nullptr || status != dnnl_success) return;
    dnnl_exec_arg_t& argument = bound.at(count++);
    argument.arg = given.id;
    const auto* desc = given.desc != nullptr
                           ? given.desc->get()
                           : dnnl_primitive_desc_query_md(descriptor_, dnnl_query_exec_arg_md, given.id);
    status = dnnl_memory_create(&argument.memory, desc, cpu_engine().get(), const_cast<void*>(given.data));
  };
  const Buffer scratchpad = scratchpad_bytes_ > 0 ? Buffer(scratchpad_bytes_) : Buffer();
  for (const Argument& argument : arguments) bind(argument);
  bind({DNNL_ARG_SCRATCHPAD, scratchpad.data()});
  const auto execute = [&] {
    const openmp::ExactTeam team(threads_);
    if (status == dnnl_success) status = dnnl_primitive_execute(primitive_.get(), stream.get(), count, bound.data());
  };
  if (omp_in_parallel() == 0) {
    execute();
  } else {
    // Some kernels have a barrier even on one thread, which must not wait for the caller's team.
#pragma omp parallel num_threads(1)
    execute();
  }
  if (busy) std::atomic_ref(has_run_).store(true);
  for (int i = 0; i < count; ++i) dnnl_memory_destroy(bound[i].memory);
  require(status == dnnl_success, "{} {}: the kernel {} failed on an input of shape {} (oneDNN status {})",
          owner_->op(), owner_->direction(), kernel_, shape_, static_cast<int>(status));
}

}  // namespace kiln
