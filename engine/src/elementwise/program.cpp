#include "elementwise/program.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "elementwise/loops.h"
#include "parallel.h"
#include "require.h"
#include "shapes.h"

namespace kiln::elementwise {
namespace {

constexpr size_t kMostConstants = 57;
constexpr size_t kFirstTemporary = kMostInputs + kMostConstants;
constexpr size_t kMostPlaces = 256;
constexpr size_t kScratchBytes = 32768;
constexpr size_t kLargestBlockBytes = 2048;
constexpr size_t kLine = 64;

const std::byte* at(const Stream& stream, int64_t element) {
  return static_cast<const std::byte*>(stream.data) + (element * static_cast<int64_t>(size_of(stream.dtype)));
}

}  // namespace

Program::Program(Expr formula) : formula_(std::move(formula)) {
  std::unordered_map<const Expr::Node*, size_t> visited;
  std::map<std::pair<Op, std::array<size_t, 3>>, size_t> computed;
  const auto place_of = [&](const auto& self, X x) -> size_t {
    if (!x.defined()) return 0;
    if (x->op == Op::Operand) {
      reads_ |= 1U << x->operand;
      return x->operand;
    }
    if (x->op == Op::Constant) {
      const auto index = static_cast<size_t>(std::ranges::find(constants_, x->constant) - constants_.begin());
      if (index == constants_.size()) constants_.push_back(x->constant);
      return kMostInputs + index;
    }
    if (const auto found = visited.find(x.get()); found != visited.end()) return found->second;
    const auto& [a, b, c] = x->arguments;
    const std::array in{self(self, a), self(self, b), self(self, c)};
    const auto [entry, is_new] = computed.try_emplace({x->op, in}, kFirstTemporary + steps_.size());
    if (is_new) steps_.push_back({x->op, entry->second, in});
    return visited[x.get()] = entry->second;
  };
  result_ = place_of(place_of, formula_);
  share_temporaries();
  require(constants_.size() <= kMostConstants && places_ <= kMostPlaces, "a formula of {} steps is too large",
          steps_.size());
}

/// Hands the place of each step's result on to a later one after its last use, and closes the gap before them.
void Program::share_temporaries() {
  std::vector<size_t> last_use(steps_.size());
  for (size_t i = 0; i < steps_.size(); ++i) {
    for (const size_t in : steps_[i].in) {
      if (in >= kFirstTemporary) last_use[in - kFirstTemporary] = i;
    }
  }
  places_ = kMostInputs + constants_.size();
  std::vector<size_t> idle;
  for (size_t i = 0; i < steps_.size(); ++i) {
    for (size_t& in : steps_[i].in) {
      if (in < kFirstTemporary) continue;
      const size_t source = in - kFirstTemporary;
      in = steps_[source].out;
      if (last_use[source] == i && std::ranges::find(idle, in) == idle.end()) idle.push_back(in);
    }
    if (idle.empty()) idle.push_back(places_++);
    result_ = steps_[i].out = idle.back();
    idle.pop_back();
  }
}

void Program::run(DType dtype, const Stream& out, std::span<const Stream> inputs, int64_t count) const {
  const Loops& loops = loops_for(dtype);
  alignas(kLine) std::array<std::byte, kScratchBytes> scratch;
  // The line between two blocks keeps them from sharing cache sets.
  const size_t pitch = std::min(kLargestBlockBytes + kLine, kScratchBytes / places_ / kLine * kLine);
  const auto block = static_cast<int64_t>((pitch - kLine) / size_of(dtype));
  const auto room = [&](size_t place) { return scratch.data() + (place * pitch); };
  std::array<const void*, kMostPlaces> values;
  for (size_t place = 0; place < places_; ++place) values[place] = room(place);
  for (size_t i = 0; i < constants_.size(); ++i) {
    conversion(dtype, DType::Float64)(room(kMostInputs + i), 1, &constants_[i], 0, std::min(block, count));
  }

  const bool writes_directly = out.step == 1 && out.dtype == dtype && !steps_.empty();
  const auto size = static_cast<int64_t>(size_of(dtype));
  for (int64_t done = 0; done < count; done += block) {
    const int64_t length = std::min(block, count - done);
    for (size_t k = 0; k < inputs.size(); ++k) {
      const Stream& in = inputs[k];
      if (!reads(k) || (in.step == 0 && done > 0)) continue;
      if (in.step == 1 && in.dtype == dtype) {
        values[k] = static_cast<const std::byte*>(in.data) + (done * size);
      } else {
        conversion(dtype, in.dtype)(room(k), 1, at(in, done * in.step), in.step, length);
      }
    }
    auto* target = const_cast<std::byte*>(writes_directly ? static_cast<const std::byte*>(out.data) + (done * size)
                                                          : at(out, done * out.step));
    for (const Step& step : steps_) {
      const Loop loop = loops[static_cast<size_t>(step.op)];
      require(loop != nullptr, "an element-wise function is not defined for {}", dtype);
      loop(writes_directly && &step == &steps_.back() ? target : room(step.out), values[step.in[0]], values[step.in[1]],
           values[step.in[2]], length);
    }
    if (!writes_directly) conversion(out.dtype, dtype)(target, out.step, values[result_], 1, length);
  }
}

void Program::run(DType dtype, const Array& out, std::span<const Argument> inputs) const {
  std::array<const Array*, kMostOperands> arrays{&out};
  std::array<Stream, kMostInputs> streams;
  std::array<int64_t, kMostInputs> integers;
  std::array<double, kMostInputs> reals;
  size_t count = 1;
  bool is_one_run = out.numel() <= kGrain && out.is_contiguous();
  for (size_t k = 0; k < inputs.size(); ++k) {
    const auto& [array, number] = inputs[k];
    if (!reads(k)) continue;
    if (array != nullptr) {
      streams[k] = {array->read_bytes(), array->dtype};
      arrays[count++] = array;
      is_one_run = is_one_run && array->shape == out.shape && array->has_strides(out.strides);
    } else if (number.is_integer() && !is_floating_point(dtype)) {
      streams[k] = {&(integers[k] = number.as<int64_t>()), DType::Int64, 0};
    } else {
      streams[k] = {&(reals[k] = number.as<double>()), DType::Float64, 0};
    }
  }
  const Stream target{out.write_bytes(), out.dtype};
  if (is_one_run) return run(dtype, target, std::span(streams).first(inputs.size()), out.numel());

  // A short run takes less time than setting up its blocks, which a single step on arrays of its type does not need.
  const auto used = std::span(arrays).first(count);
  const bool is_one_step = steps_.size() == 1 && constants_.empty() && count == 3 && inputs.size() == 2 &&
                           steps_[0].in[0] == 0 && steps_[0].in[1] == 1 && steps_[0].in[2] == 0 &&
                           std::ranges::all_of(used, [&](const Array* array) { return array->dtype == dtype; });
  const Loop only = is_one_step ? loops_for(dtype)[static_cast<size_t>(steps_[0].op)] : nullptr;
  const auto size = static_cast<int64_t>(size_of(dtype));
  for_each_long_run(used, [&](const Run& part) {
    if (only != nullptr && part.step[0] == 1 && part.step[1] == 1 && part.step[2] == 1) {
      const auto* a = static_cast<const std::byte*>(streams[0].data) + (part.start[1] * size);
      const auto* b = static_cast<const std::byte*>(streams[1].data) + (part.start[2] * size);
      return only(static_cast<std::byte*>(const_cast<void*>(target.data)) + (part.start[0] * size), a, b, a,
                  part.length);
    }
    auto parts = streams;
    for (size_t k = 0, next = 1; k < inputs.size(); ++k) {
      if (!reads(k) || inputs[k].array == nullptr) continue;
      parts[k] = {at(streams[k], part.start[next]), streams[k].dtype, part.step[next]};
      ++next;
    }
    run(dtype, {at(target, part.start[0]), out.dtype, part.step[0]}, std::span(parts).first(inputs.size()),
        part.length);
  });
}

}  // namespace kiln::elementwise
