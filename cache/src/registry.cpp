#include "registry.h"

#include <fmt/ranges.h>
#include <oneapi/dnnl/dnnl.h>

#include <cstdio>
#include <cstdlib>
#include <set>
#include <sstream>

#include "environment.h"
#include "fork_and_exit.h"
#include "log.h"
#include "signature_cache.h"

namespace kiln::cache {
namespace {

struct Registry {
  process::Mutex list_mutex;
  std::vector<SignatureCache*> caches;
  process::Mutex settings_mutex;
  std::atomic<int64_t> limit = kDefaultLimit;
};

Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

// oneDNN's cache shares ownership of generated code, so our limit bounds memory only if that one follows it.
void keep_onednn_in_step(int64_t entries) {
  if (process::is_exiting()) return;
  if (environment::text("ONEDNN_PRIMITIVE_CACHE_CAPACITY") || environment::text("DNNL_PRIMITIVE_CACHE_CAPACITY")) {
    return;
  }
  constexpr int kOnednnDefault = 1024;
  const int64_t capacity = entries > 0 ? std::min<int64_t>(entries, std::numeric_limits<int>::max()) : kOnednnDefault;
  dnnl_set_primitive_cache_capacity(static_cast<int>(capacity));
}

void apply_limit(int64_t entries) {
  const std::scoped_lock lock(registry().settings_mutex);
  registry().limit = entries;
  for (SignatureCache* cache : all_caches()) cache->shrink_to(entries);
  keep_onednn_in_step(entries);
}

void apply_bypass(const std::vector<std::string>& operators, std::string_view setting) {
  std::set<std::string> known;
  for (const SignatureCache* cache : all_caches()) known.insert(cache->op());
  for (const std::string& name : operators) {
    require(known.contains(name), "{}: \"{}\" is not an operator with a cache. Those are: {}", setting, name,
            fmt::format("{}", fmt::join(known, ", ")));
  }
  const std::scoped_lock lock(registry().settings_mutex);
  for (SignatureCache* cache : all_caches()) {
    cache->set_bypassed(std::ranges::find(operators, cache->op()) != operators.end());
  }
}

std::vector<std::string> split_names(std::string list) {
  std::ranges::replace(list, ',', ' ');
  std::istringstream stream(list);
  std::vector<std::string> names;
  for (std::string name; stream >> name;) names.push_back(name);
  return names;
}

void read_environment() {
  const auto size = environment::integer("KILN_CACHE_SIZE", kUnbounded);
  const bool print_stats = environment::flag("KILN_CACHE_STATS", false);
  apply_bypass(split_names(environment::text("KILN_CACHE_BYPASS").value_or("")), "KILN_CACHE_BYPASS");
  apply_limit(size.value_or(kDefaultLimit));
  if (size) {
    std::string effect = fmt::format("each primitive cache holds at most {} entries", *size);
    if (size == kUnbounded) effect = "the primitive caches are unbounded";
    if (size == 0) effect = "primitives are left to oneDNN's cache";
    logging::info(fmt::format("KILN_CACHE_SIZE={}: {}", *size, effect));
  }
  if (print_stats) {
    std::atexit([] {
      if (logging::is_first_rank()) std::fputs(report().c_str(), stderr);
    });
  }
}

}  // namespace

void register_cache(SignatureCache& cache) {
  const std::scoped_lock lock(registry().list_mutex);
  registry().caches.push_back(&cache);
}

std::vector<SignatureCache*> all_caches() {
  const std::scoped_lock lock(registry().list_mutex);
  return registry().caches;
}

void read_environment_once() { [[maybe_unused]] static const bool done = (read_environment(), true); }

int64_t limit() {
  read_environment_once();
  return registry().limit;
}

void set_limit(int64_t entries) {
  require(entries >= kUnbounded, "cache::set_limit: the limit must be -1 (unbounded) or more, but is {}", entries);
  read_environment_once();
  apply_limit(entries);
}

void clear() {
  read_environment_once();
  const std::scoped_lock lock(registry().settings_mutex);
  for (SignatureCache* cache : all_caches()) cache->clear();
  if (process::is_exiting()) return;
  int capacity = 0;
  dnnl_get_primitive_cache_capacity(&capacity);
  dnnl_set_primitive_cache_capacity(0);
  dnnl_set_primitive_cache_capacity(capacity);
}

void set_bypass(const std::vector<std::string>& operators) {
  read_environment_once();
  apply_bypass(operators, "cache::set_bypass");
}

}  // namespace kiln::cache
