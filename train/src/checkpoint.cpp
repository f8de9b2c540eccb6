#include <kiln/checkpoint.h>
#include <kiln/random.h>
#include <kiln/settings.h>

#include <cmath>
#include <filesystem>

#include "distributed/collectives.h"
#include "distributed/job.h"
#include "state_reader.h"

namespace kiln {
namespace {

// A tensor of the file is named "<part>.<entry>". Its metadata holds the version and the settings.
constexpr const char* kVersionKey = "kiln.checkpoint";
constexpr const char* kVersion = "1";
constexpr const char* kSettingPrefix = "setting.";

StateDict random_state() {
  const Generator& generator = default_generator();
  return {{"seed", number_entry(static_cast<int64_t>(generator.seed()))},
          {"position", number_entry(static_cast<int64_t>(generator.position()))}};
}

void set_random_state(const StateDict& state) {
  StateReader reader("Generator", state);
  const auto seed = static_cast<uint64_t>(reader.integer("seed"));
  default_generator() = Generator(seed, static_cast<uint64_t>(reader.integer("position")));
  distributed::job::separate_random_numbers();
}

/// A number that neither int64 nor float64 holds becomes "parts": (a + b + c) * 2^d.
StateDict number_state(long double number, bool is_integer) {
  if (is_integer && number <= INT64_MAX) return {{"value", number_entry(static_cast<int64_t>(number))}};
  const auto rounded = static_cast<double>(number);
  if (!is_integer && (rounded == number || std::isnan(number))) return {{"value", number_entry(rounded)}};
  const Array parts = Array::empty({4}, DType::Float64);
  int exponent = 0;
  long double rest = std::frexp(number, &exponent);
  for (double& part : std::span(parts.write<double>(), 3)) {
    part = static_cast<double>(rest);
    rest -= part;
  }
  parts.write<double>()[3] = exponent;
  return {{"parts", wrap(parts)}};
}

long double number_in(StateReader state, bool is_integer) {
  if (state.contains("parts")) {
    const std::vector<double> parts = state.take("parts", {4}).to_vector<double>();
    return std::scalbln(static_cast<long double>(parts[0]) + parts[1] + parts[2], std::lround(parts[3]));
  }
  if (is_integer) return state.integer("value");
  const Tensor value = state.take("value", {});
  return is_floating_point(value.dtype()) ? value.item<double>() : static_cast<long double>(value.item<int64_t>());
}

StateDict snapshot(StateDict state) {
  for (auto& [name, tensor] : state) tensor = tensor.detach().clone();
  return state;
}

}  // namespace

Checkpoint::Checkpoint() { add("random", random_state, set_random_state); }

Checkpoint& Checkpoint::add(const std::string& name, std::function<StateDict()> get,
                            std::function<void(const StateDict&)> set) {
  require(!name.empty() && name.find('.') == std::string::npos,
          "Checkpoint: a name must not be empty or hold a dot, but is \"{}\"", name);
  require(!index_of_.contains(name), "Checkpoint: \"{}\" is tracked already", name);
  parts_.push_back({name, std::move(get), std::move(set)});
  index_of_[name] = parts_.size() - 1;
  return *this;
}

Checkpoint& Checkpoint::add_number(const std::string& name, bool is_integer, std::function<long double()> get,
                                   std::function<bool(long double)> set) {
  return add(
      name, [=, get = std::move(get)] { return number_state(get(), is_integer); },
      [=, set = std::move(set)](const StateDict& state) {
        const long double saved = number_in(StateReader(name, state), is_integer);
        // Only a whole number may reach the conversion to an integer.
        require((!is_integer || saved == std::trunc(saved)) && set(saved),
                "{}: the variable's type cannot hold the saved value {:.21g}", name, saved);
      });
}

Checkpoint& Checkpoint::track(const std::string& name, int64_t& value) { return track<int64_t>(name, value); }
Checkpoint& Checkpoint::track(const std::string& name, double& value) { return track<double>(name, value); }

Checkpoint& Checkpoint::expect(const std::string& name, const std::string& value) {
  settings_[name] = value;
  return *this;
}

void Checkpoint::save(const std::string& path) const {
  if (distributed::job::rank() != 0) return;
  StateDict tensors;
  for (const Entry& part : parts_) {
    for (const auto& [name, tensor] : part.get()) tensors[part.name + "." + name] = tensor;
  }
  Metadata metadata{{kVersionKey, kVersion}};
  for (const auto& [name, value] : settings_) metadata[kSettingPrefix + name] = value;
  kiln::save(tensors, path, metadata);
}

void Checkpoint::check_metadata(const std::string& path) const {
  const Metadata metadata = load_metadata(path);
  const auto version = metadata.find(kVersionKey);
  require(version != metadata.end(), "Checkpoint: {} is not a training checkpoint; read plain weights with kiln::load",
          path);
  require(version->second == kVersion, "Checkpoint: {} has format version {}, but this Kiln reads version {}", path,
          version->second, kVersion);
  for (const auto& [name, value] : settings_) {
    const auto saved = metadata.find(kSettingPrefix + name);
    require(saved != metadata.end(), "Checkpoint: {} was saved without the setting {}", path, name);
    require(saved->second == value, "Checkpoint: {0} was saved with {1} {2}, but this run has {1} {3}", path, name,
            saved->second, value);
  }
}

std::vector<StateDict> Checkpoint::read_parts(const std::string& path) const {
  const auto read = [&] {
    check_metadata(path);
    return kiln::load(path);
  };
  const StateDict tensors =
      distributed::job::size() > 1 ? distributed::from_first_rank("Checkpoint::load", read) : read();
  std::vector<StateDict> states(parts_.size());
  for (const auto& [key, tensor] : tensors) {
    const size_t dot = key.find('.');
    const auto part = index_of_.find(key.substr(0, dot));
    require(part != index_of_.end(), "Checkpoint: {} holds \"{}\", which this run does not track", path,
            key.substr(0, dot));
    states[part->second][key.substr(dot + 1)] = tensor;
  }
  return states;
}

bool Checkpoint::load_if_exists(const std::string& path) const {
  std::error_code error;
  // A path that cannot be looked at is left to `load`, which says why.
  bool exists = std::filesystem::exists(path, error) || error;
  if (distributed::job::size() > 1) {
    distributed::job::Agreement("Checkpoint::load_if_exists").confirm();
    distributed::job::broadcast(&exists, sizeof exists, 0);
  }
  if (exists) load(path);
  return exists;
}

void Checkpoint::load(const std::string& path) const {
  set_parts(read_parts(path), path);
  pool::release();  // It has held the file, and a copy of the state before.
}

void Checkpoint::set_parts(std::vector<StateDict> states, const std::string& path) const {
  std::vector<StateDict> before;
  before.reserve(parts_.size());
  for (const Entry& part : parts_) before.push_back(snapshot(part.get()));

  size_t loaded = 0;
  try {
    for (; loaded < parts_.size(); ++loaded) parts_[loaded].set(std::exchange(states[loaded], {}));
  } catch (const std::exception& error) {
    for (size_t i = loaded; i-- > 0;) parts_[i].set(before[i]);
    try {
      parts_[loaded].set(before[loaded]);  // A user's own part may have changed before it threw.
    } catch (const std::exception&) {      // NOLINT(bugprone-empty-catch): it takes no state now, as `error` explains.
    }
    fail("Checkpoint: \"{}\" in {} does not fit, so nothing was loaded. {}", parts_[loaded].name, path, error.what());
  }
}

}  // namespace kiln
