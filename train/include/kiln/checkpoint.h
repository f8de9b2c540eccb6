#pragma once

#include <kiln/serialize.h>

#include <functional>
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
  /// A variable of the user's own, such as the best accuracy so far.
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
  void check_metadata(const std::string& path) const;
  std::vector<StateDict> read_parts(const std::string& path) const;
  void set_parts(std::vector<StateDict> states, const std::string& path) const;

  std::vector<Entry> parts_;
  std::map<std::string, size_t> index_of_;
  Metadata settings_;
};

}  // namespace kiln
