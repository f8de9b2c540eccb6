#include "state_reader.h"

namespace kiln {

Tensor StateReader::take(const std::string& name, const Shape& shape) {
  auto entry = rest_.extract(name);
  require(!entry.empty() && entry.mapped().defined(), "{}: the saved state has no \"{}\"", owner_, name);
  require(entry.mapped().shape() == shape, "{}: the saved \"{}\" must have shape {}, but has {}", owner_, name, shape,
          entry.mapped().shape());
  return std::move(entry.mapped());
}

int64_t StateReader::integer(const std::string& name) {
  const Tensor value = take(name, {});
  require(value.dtype() == DType::Int64, "{}: the saved \"{}\" must be int64, but is {}", owner_, name, value.dtype());
  return value.item<int64_t>();
}

int64_t StateReader::count(const std::string& name) {
  const int64_t value = integer(name);
  require(value >= 0 && value < int64_t{1} << 62, "{}: the saved \"{}\" must be at least 0 and below 2^62, but is {}",
          owner_, name, value);
  return value;
}

void StateReader::expect(const std::string& name, int64_t value) {
  const int64_t saved = integer(name);
  require(saved == value, "{}: the state was saved with {} = {}, but it is now {}", owner_, name, saved, value);
}

void StateReader::finish() const {
  std::string names;
  for (const auto& [name, tensor] : rest_) names += (names.empty() ? "" : ", ") + name;
  require(rest_.empty(), "{}: the saved state has unexpected entries: {}", owner_, names);
}

}  // namespace kiln
