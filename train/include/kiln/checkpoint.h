#pragma once

#include <kiln/serialize.h>

#include <functional>
#include <limits>
#include <string>
#include <vector>

namespace kiln {

/// All that a run needs in order to go on as if it had never stopped, in one safetensors file.
///
///     Checkpoint checkpoint;
///     checkpoint.track("model", model).track("optimizer", optimizer).track("loader", loader);
///     if (resume) checkpoint.load_if_exists(path);
///     ...
///     checkpoint.save(path);
///
/// It always holds the state of `default_generator()`, as "random". What it tracks must outlive it.
///
/// In a job of several ranks only rank 0 touches the file, and loading is a collective call.
class Checkpoint {
 public:
  Checkpoint();

  /// A module, optimizer, schedule or loader, or anything else with these two functions. A name has no dot.
  template <class Part>
    requires requires(Part& part) { part.load_state_dict(part.state_dict()); }
  Checkpoint& track(const std::string& name, Part& part) {
    return add(
        name, [&part] { return part.state_dict(); }, [&part](const StateDict& state) { part.load_state_dict(state); });
  }
  /// A variable of any arithmetic type, such as the best accuracy so far. `load` refuses a value that it cannot hold
  /// exactly.
  template <class Number>
    requires std::is_arithmetic_v<Number>
  Checkpoint& track(const std::string& name, Number& value) {
    using Limits = std::numeric_limits<Number>;
    static_assert(!std::is_const_v<Number>, "load writes to a tracked variable; for a constant, call expect");
    static_assert(Limits::is_specialized && Limits::digits <= std::numeric_limits<long double>::digits,
                  "a checkpoint holds no number that is wider than long double");
    const auto set = [&value](long double saved) {
      if (Limits::is_integer && (saved < Limits::lowest() || saved > Limits::max())) return false;
      const auto converted = static_cast<Number>(saved);
      if (converted < saved || converted > saved) return false;  // NaN passes.
      value = converted;
      return true;
    };
    return add_number(name, Limits::is_integer, [&value] { return static_cast<long double>(value); }, set);
  }
  Checkpoint& track(const std::string& name, int64_t& value);
  Checkpoint& track(const std::string& name, double& value);
  /// A setting of the run. `load` refuses a file that was saved with another value.
  Checkpoint& expect(const std::string& name, const std::string& value);

  /// Atomic: whatever happens, the file is either the previous checkpoint or this one.
  void save(const std::string& path) const;
  /// Restores everything, or throws and leaves everything as it was.
  void load(const std::string& path) const;
  /// False, with nothing changed, if there is no such file.
  bool load_if_exists(const std::string& path) const;

 private:
  struct Entry {
    std::string name;
    std::function<StateDict()> get;
    std::function<void(const StateDict&)> set;
  };

  Checkpoint& add(const std::string& name, std::function<StateDict()> get, std::function<void(const StateDict&)> set);
  Checkpoint& add_number(const std::string& name, bool is_integer, std::function<long double()> get,
                         std::function<bool(long double)> set);
  void check_metadata(const std::string& path) const;
  std::vector<StateDict> read_parts(const std::string& path) const;
  void set_parts(std::vector<StateDict> states, const std::string& path) const;

  std::vector<Entry> parts_;
  std::map<std::string, size_t> index_of_;
  Metadata settings_;
};

}  // namespace kiln
