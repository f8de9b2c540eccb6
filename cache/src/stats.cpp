#include <tuple>

#include "registry.h"
#include "signature_cache.h"

namespace kiln::cache {

std::vector<Stats> stats() {
  read_environment_once();
  std::vector<Stats> all;
  for (const SignatureCache* cache : all_caches()) all.push_back(cache->stats());
  std::ranges::sort(all, {}, [](const Stats& one) { return std::tie(one.op, one.direction); });
  return all;
}

Stats total() {
  Stats sum{.op = "total"};
  for (const Stats& one : stats()) {
    sum.hits += one.hits;
    sum.misses += one.misses;
    sum.evictions += one.evictions;
    sum.entries += one.entries;
    sum.largest = std::max(sum.largest, one.largest);
    sum.creation_seconds += one.creation_seconds;
  }
  return sum;
}

void reset_stats() {
  for (SignatureCache* cache : all_caches()) cache->reset_stats();
}

std::string report() {
  std::string table = fmt::format("{:<16}{:<18}{:>11}{:>9}{:>11}{:>9}{:>9}{:>13}\n", "operator", "direction", "hits",
                                  "misses", "evictions", "entries", "largest", "creation ms");
  std::vector<Stats> rows = stats();
  std::erase_if(rows, [](const Stats& row) { return row.hits + row.misses + row.entries == 0; });
  rows.push_back(total());
  for (const Stats& row : rows) {
    table += fmt::format("{:<16}{:<18}{:>11}{:>9}{:>11}{:>9}{:>9}{:>13.1f}\n", row.op, row.direction, row.hits,
                         row.misses, row.evictions, row.entries, row.largest, 1e3 * row.creation_seconds);
  }
  return table;
}

}  // namespace kiln::cache
