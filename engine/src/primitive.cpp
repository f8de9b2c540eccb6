#include "primitive.h"

#include <omp.h>

#include <array>
#include <optional>
#include <set>

#include "log.h"
#include "profile.h"

namespace kiln {
namespace {

const dnnl::engine& cpu_engine() {
  static const auto* const engine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *engine;
}

/// oneDNN reads its thread count from OpenMP. The user's own setting comes back afterwards.
class OpenMpThreads : Scoped {
 public:
  explicit OpenMpThreads(int count) : outer_(omp_get_max_threads()), changed_(count != outer_) {
    if (changed_) omp_set_num_threads(count);
  }
  ~OpenMpThreads() {
    if (changed_) omp_set_num_threads(outer_);
  }

 private:
  int outer_;
  bool changed_;
};

/// Keeps the name for as long as a profile may need it, and says once if it is one of oneDNN's scalar kernels.
const char* note_kernel(const cache::SignatureCache& owner, const std::string& name) {
  static std::mutex mutex;
  static auto* const seen = new std::set<std::pair<const void*, std::string>>;
  const std::scoped_lock lock(mutex);
  const auto [entry, is_new] = seen->emplace(&owner, name);
  if (is_new && name.starts_with("ref") && name.ends_with("any")) {
    logging::warn(fmt::format("{} {} runs on oneDNN's slow reference kernel ({}) for these sizes and options",
                              owner.op(), owner.direction(), name));
  }
  return entry->second.c_str();
}

}  // namespace

Primitive::Primitive(const cache::SignatureCache& owner, Describe describe, double flops)
    : owner_(&owner), threads_(available_threads()), flops_(flops) {
  const profile::Span span({owner.op(), owner.direction(), "(creation)"});
  const OpenMpThreads threads(threads_);
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  const dnnl::primitive_desc_base descriptor = describe(cpu_engine(), attributes);
  primitive_ = dnnl::primitive(descriptor.get());
  descriptor_ = primitive_.get_primitive_desc();
  scratchpad_bytes_ = descriptor.scratchpad_desc().get_size();
  kernel_ = note_kernel(owner, descriptor.impl_info_str());
  const dnnl::memory::desc source = descriptor.src_desc(0);
  shape_ = (source.is_zero() ? descriptor.diff_src_desc(0) : source).get_dims();
  if (logging::debug_enabled()) {
    logging::debug(fmt::format("created {} {} for {} on {}", owner.op(), owner.direction(), shape_, kernel_));
  }
}

dnnl::memory::desc Primitive::desc(int argument) const {
  dnnl_memory_desc_t copy = nullptr;
  dnnl_memory_desc_clone(&copy, dnnl_primitive_desc_query_md(descriptor_, dnnl_query_exec_arg_md, argument));
  return {copy};
}

void Primitive::run(std::initializer_list<Argument> arguments) const {
  constexpr size_t kMostArguments = 12;
  thread_local const dnnl::stream stream(cpu_engine());
  const profile::Span span({owner_->op(), owner_->direction(), kernel_}, shape_, flops_);

  std::array<dnnl_exec_arg_t, kMostArguments> bound{};
  int count = 0;
  dnnl_status_t status = dnnl_success;
  const auto bind = [&](int id, const void* data) {
    if (data == nullptr || status != dnnl_success) return;
    dnnl_exec_arg_t& argument = bound.at(count++);
    argument.arg = id;
    status = dnnl_memory_create(&argument.memory, dnnl_primitive_desc_query_md(descriptor_, dnnl_query_exec_arg_md, id),
                                cpu_engine().get(), const_cast<void*>(data));
  };
  const Buffer scratchpad = scratchpad_bytes_ > 0 ? Buffer(scratchpad_bytes_) : Buffer();
  for (const Argument& argument : arguments) bind(argument.id, argument.data);
  bind(DNNL_ARG_SCRATCHPAD, scratchpad.data());
  if (status == dnnl_success) {
    const OpenMpThreads threads(threads_);
    status = dnnl_primitive_execute(primitive_.get(), stream.get(), count, bound.data());
  }
  for (int i = 0; i < count; ++i) dnnl_memory_destroy(bound[i].memory);
  require(status == dnnl_success, "{} {}: the kernel {} failed on an input of shape {} (oneDNN status {})",
          owner_->op(), owner_->direction(), kernel_, shape_, static_cast<int>(status));
}

}  // namespace kiln
