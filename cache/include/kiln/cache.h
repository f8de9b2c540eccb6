#pragma once

#include <kiln/scoped.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

/// The process-wide caches of oneDNN primitives, one for each operator and direction. Every function here may be
/// called from any thread at any time, and none changes a result.
namespace kiln::cache {

inline constexpr int64_t kUnbounded = -1;
inline constexpr int64_t kDefaultLimit = 256;

/// The most entries that each cache holds. 0 keeps nothing. KILN_CACHE_SIZE gives the first value.
int64_t limit();
void set_limit(int64_t entries);

/// Drops every entry, and those of oneDNN's own cache.
void clear();

/// Leaves these operators, named as in `Stats::op`, to oneDNN's cache. KILN_CACHE_BYPASS gives the first list.
void set_bypass(const std::vector<std::string>& operators);

struct Stats {
  std::string op;
  std::string direction;
  int64_t hits = 0;
  int64_t misses = 0;
  int64_t evictions = 0;
  int64_t entries = 0;
  int64_t largest = 0;  ///< The most entries ever held.
  double creation_seconds = 0;

  double hit_rate() const { return hits == 0 ? 0 : static_cast<double>(hits) / static_cast<double>(hits + misses); }
};

std::vector<Stats> stats();
/// The sum over all caches, except for `largest`, which is that of the largest one.
Stats total();
void reset_stats();
/// The table that KILN_CACHE_STATS=1 prints at exit.
std::string report();

class ShapeTag;

/// Keeps the primitives of only the last few input shapes seen by the scopes that name it.
class ShapeLimit : Scoped {
 public:
  explicit ShapeLimit(int64_t shapes);
  ~ShapeLimit();

  int64_t shapes_held() const;

 private:
  friend class ShapeScope;
  struct State;
  std::unique_ptr<State> state_;
};

/// Counts the operators that this thread calls while the scope lives, and their backward passes, towards `shape`.
class ShapeScope : Scoped {
 public:
  ShapeScope(ShapeLimit& limit, std::span<const int64_t> shape);
  ~ShapeScope();

 private:
  std::shared_ptr<ShapeTag> tag_;
  ShapeTag* outer_;
};

}  // namespace kiln::cache
