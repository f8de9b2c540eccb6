// Connectionist temporal classification. A path moves through the states of its target: the labels, with a blank
// before, between and after them.

#include <kiln/ops/arithmetic.h>
#include <kiln/ops/creation.h>
#include <kiln/ops/indexing.h>
#include <kiln/ops/join.h>
#include <kiln/ops/loss.h>
#include <kiln/ops/resize.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "array_math.h"
#include "dispatch.h"
#include "elementwise/program.h"
#include "kernels/arguments.h"
#include "kernels/in_float32.h"
#include "loss/reduce.h"
#include "operator.h"
#include "parallel.h"

namespace kiln {
namespace {

using namespace autograd;
using elementwise::X;

constexpr const char* kOp = "ctc_loss";
constexpr double kNever = -std::numeric_limits<double>::infinity();

struct Sequence {
  int64_t frames;
  std::vector<int64_t> states;  ///< The class of each.
};

/// Whether a path may reach this state from two before it, over a blank.
bool may_skip_to(const std::vector<int64_t>& states, size_t state) {
  return state >= 2 && states[state] != states[state - 2];
}

/// Runs a formula of rows on the calling thread.
template <class T>
void compute(const auto& formula, T* out, int64_t count, auto... rows) {
  const std::array streams{elementwise::Stream{rows, dtype_of<T>()}...};
  elementwise::compiled(formula).run(dtype_of<T>(), {out, dtype_of<T>()}, streams, count);
}

/// The log-probability of being in each state, frame by frame. The largest is kept at 0, so that a long sequence loses
/// no precision.
template <class T>
class Paths {
 public:
  explicit Paths(std::vector<int64_t> states)
      : states_(std::move(states)), skips_(states_.size()), now_(states_.size() + 2, kNever), next_(states_.size()) {
    for (size_t s = 0; s < states_.size(); ++s) skips_[s] = may_skip_to(states_, s) ? 0 : kNever;
    now_[2] = 0;
  }

  /// Where the paths get to in one more step, before that frame's probabilities count.
  const std::vector<T>& advance() {
    const auto log_of_sum = [](X stays, X steps, X jumps, X skip) {
      const elementwise::Expr skips = jumps + skip;
      const elementwise::Expr largest = max(max(stays, steps), skips);
      const elementwise::Expr shift = where(largest == kNever, 0, largest);
      return log(exp(stays - shift) + exp(steps - shift) + exp(skips - shift)) + shift;
    };
    compute(log_of_sum, next_.data(), std::ssize(next_), &now_[2], &now_[1], now_.data(), skips_.data());
    return next_;
  }

  /// Completes that step with the frame's log-probabilities.
  std::span<const T> emit(const T* frame) {
    const std::span<T> now = std::span(now_).subspan(2);
    T largest = kNever;
    for (size_t s = 0; s < now.size(); ++s) largest = std::max(largest, now[s] = next_[s] + frame[states_[s]]);
    if (largest == kNever) return now;
    for (T& value : now) value -= largest;
    offset_ += largest;
    return now;
  }

  /// After the last frame. The last blank is reached from itself and from the last label, the two states that may end.
  double log_likelihood() { return advance().back() + offset_; }

 private:
  std::vector<int64_t> states_;
  std::vector<T> skips_;
  std::vector<T> now_;  ///< Two states that no path is in come first.
  std::vector<T> next_;
  double offset_ = 0;
};

/// One sample of contiguous [T, N, C].
template <class T>
struct Frames {
  T* operator[](int64_t frame) const { return first + (frame * stride); }

  T* first;
  int64_t stride;
};

/// Sweeps forward again, which spares the graph a table of every frame and state, and then backward.
template <class T>
void write_gradient(const Sequence& sequence, Frames<const T> x, int64_t classes, T upstream, Frames<T> dx) {
  const int64_t count = std::ssize(sequence.states);
  const Array table = Array::empty({sequence.frames, count}, dtype_of<T>());
  T* so_far = table.write<T>();
  Paths<T> forward(sequence.states);
  for (int64_t t = 0; t < sequence.frames; ++t) {
    forward.advance();
    std::ranges::copy(forward.emit(x[t]), so_far + (t * count));
  }
  Paths<T> backward({sequence.states.rbegin(), sequence.states.rend()});
  const auto exponential = [](X value) { return exp(value); };
  for (int64_t t = sequence.frames - 1; t >= 0; --t) {
    const std::span<T> shares(so_far + (t * count), count);
    std::transform(shares.begin(), shares.end(), backward.advance().rbegin(), shares.begin(), std::plus());
    backward.emit(x[t]);
    const T largest = std::ranges::max(shares);
    for (T& share : shares) share -= largest;
    compute(exponential, shares.data(), count, shares.data());
    const auto scale = static_cast<T>(1 / std::accumulate(shares.begin(), shares.end(), 0.0));
    T* out = dx[t];
    compute(exponential, out, classes, x[t]);
    for (int64_t s = 0; s < count; ++s) out[sequence.states[s]] -= shares[s] * scale;
    for (int64_t c = 0; c < classes; ++c) out[c] *= upstream;
  }
}

/// Gives the loss of each sample.
struct Ctc final : Operator {
  Ctc(std::vector<Sequence> all, bool zeroes) : Operator(kOp), sequences(std::move(all)), zero_infinity(zeroes) {}

  Array forward(Forward& call) override {
    const Array x = to_contiguous(call.input(0));
    call.save_input(0, x);
    Array losses = Array::empty({x.shape[1]}, x.dtype);
    is_impossible.resize(sequences.size());
    dispatch_float(x.dtype, [&]<class T> {
      for_each_sample(x.shape, [&, in = x.read<T>(), out = losses.write<T>()](int64_t n) {
        const Frames<const T> frames{in + (n * x.shape[2]), x.shape[1] * x.shape[2]};
        Paths<T> paths(sequences[n].states);
        for (int64_t t = 0; t < sequences[n].frames; ++t) {
          paths.advance();
          paths.emit(frames[t]);
        }
        const double likelihood = paths.log_likelihood();
        is_impossible[n] = likelihood == kNever ? 1 : 0;
        out[n] = likelihood == kNever && zero_infinity ? 0 : static_cast<T>(-likelihood);
      });
    });
    return losses;
  }

  void backward(Backward& pass) const override {
    const Array& x = pass.input(0);
    const Array dy = to_contiguous(pass.grad());
    const Array dx = Array::empty(x.shape, x.dtype);
    const int64_t classes = x.shape[2];
    dispatch_float(x.dtype, [&]<class T> {
      for_each_sample(x.shape, [&, in = x.read<T>(), upstream = dy.read<T>(), out = dx.write<T>()](int64_t n) {
        const Frames<T> frames{out + (n * classes), x.shape[1] * classes};
        const int64_t written = is_impossible[n] != 0 && zero_infinity ? 0 : sequences[n].frames;
        const T factor = is_impossible[n] != 0 ? NAN : upstream[n];
        if (written > 0) write_gradient<T>(sequences[n], {in + (n * classes), frames.stride}, classes, factor, frames);
        for (int64_t t = written; t < x.shape[0]; ++t) std::fill_n(frames[t], classes, 0);
      });
    });
    pass.set(0, dx);
  }

  void vjp(Backward& pass) const override {
    const Tensor upstream = masked_fill(pass.tracked_grad(), tensor(is_impossible) != 0, zero_infinity ? 0 : NAN);
    pass.differentiate([&](const Tensors& x) { return with_same_gradient(x[0]); }, upstream);
  }

  /// The recursion from operators, in float64 and with a finite number for minus infinity. The probabilities are added
  /// to the loss, because PyTorch's gradient has their term, which `log_softmax` cancels.
  Tensor with_same_gradient(const Tensor& log_probs) const {
    constexpr double kLow = -1e30;
    const int64_t batch = std::ssize(sequences);
    int64_t width = 1;
    for (const Sequence& sequence : sequences) width = std::max(width, std::ssize(sequence.states));
    std::vector<int64_t> states(batch * width);
    std::vector<double> skips(batch * width, kLow);
    std::vector<int64_t> frames;
    std::vector<int64_t> lasts;
    for (int64_t n = 0; n < batch; ++n) {
      const std::vector<int64_t>& own = sequences[n].states;
      std::ranges::copy(own, states.begin() + (n * width));
      for (size_t s = 0; s < own.size(); ++s) skips[(n * width) + s] = may_skip_to(own, s) ? 0 : kLow;
      frames.push_back(sequences[n].frames);
      lasts.push_back(std::ssize(own) - 1);
    }
    const Tensor skip = tensor(skips, {batch, width});
    const auto advanced = [&](const Tensor& now) {
      const Tensor padded = pad(now, {2, 0}, {.value = kLow});
      const Tensor ways = stack({now, padded.narrow(1, 1, width), padded.narrow(1, 0, width) + skip});
      const Tensor largest = amax(ways.detach(), 0);
      return log(sum(exp(ways - largest), 0)) + largest;
    };
    const int64_t length = log_probs.size(0);
    const Tensor counts = arange(length).reshape({length, 1, 1}) < tensor(frames, {batch, 1});
    const Tensor x = where(counts, clamp(log_probs.to(DType::Float64), kLow), kLow);
    const Tensor emitted = gather(x, 2, tensor(states, {batch, width}).expand({length, batch, width}));
    Tensor now = pad(zeros({batch, 1}, {.dtype = DType::Float64}), {0, width - 1}, {.value = kLow});
    for (int64_t t = 0; t < length; ++t) now = where(counts[t], advanced(now) + emitted[t], now);
    return (sum(exp(x), {0, 2}) - gather(advanced(now), 1, tensor(lasts, {batch, 1})).squeeze(1)).to(log_probs.dtype());
  }

  static void for_each_sample(const Shape& shape, FunctionRef<void(int64_t)> body) {
    constexpr int64_t kFewestFrames = 128;
    parallel_for(shape[1], kFewestFrames / (shape[0] + 1), [&](int64_t begin, int64_t end) {
      for (int64_t n = begin; n < end; ++n) body(n);
    });
  }

  std::vector<Sequence> sequences;
  bool zero_infinity;
  std::vector<uint8_t> is_impossible;
};

std::vector<int64_t> checked_lengths(const char* name, const Tensor& lengths, int64_t batch, int64_t most) {
  const Array& given = array_of(kOp, lengths);
  require(given.dtype == DType::Int64 && given.numel() == batch,
          "ctc_loss: {} must be int64, one for each of the {} samples, but are {} of shape {}", name, batch,
          given.dtype, given.shape);
  std::vector<int64_t> all = lengths.to_vector<int64_t>();
  for (const int64_t length : all) {
    require(length >= 0 && length <= most, "ctc_loss: {} must be from 0 to {}, but one is {}", name, most, length);
  }
  return all;
}

std::vector<Sequence> checked_sequences(const Shape& shape, const Tensor& targets, const Tensor& input_lengths,
                                        const Tensor& target_lengths, int64_t blank) {
  const int64_t batch = shape[1];
  const int64_t classes = shape[2];
  require(blank >= 0 && blank < classes, "ctc_loss: blank must be one of the {} classes, but is {}", classes, blank);
  const Array& given = array_of(kOp, targets);
  const bool is_padded = given.rank() == 2 && given.shape[0] == batch;
  require(
      given.dtype == DType::Int64 && (is_padded || given.rank() == 1),
      "ctc_loss: targets must be int64, as a vector or with a row for each of the {} samples, but are {} of shape {}",
      batch, given.dtype, given.shape);
  const std::vector<int64_t> frames = checked_lengths("input_lengths", input_lengths, batch, shape[0]);
  const std::vector<int64_t> lengths = checked_lengths("target_lengths", target_lengths, batch, given.shape.back());
  const int64_t total = std::accumulate(lengths.begin(), lengths.end(), int64_t{0});
  require(is_padded || total == given.numel(), "ctc_loss: target_lengths add up to {}, but there are {} targets", total,
          given.numel());
  const std::vector<int64_t> labels = targets.to_vector<int64_t>();
  std::vector<Sequence> sequences;
  for (int64_t n = 0, first = 0; n < batch; first += is_padded ? given.shape[1] : lengths[n], ++n) {
    sequences.push_back({frames[n], std::vector((2 * lengths[n]) + 1, blank)});
    for (int64_t i = 0; i < lengths[n]; ++i) {
      const int64_t label = sequences.back().states[(2 * i) + 1] = labels[first + i];
      require(label >= 0 && label < classes && label != blank,
              "ctc_loss: a target must be one of the {} classes and not the blank, {}, but sample {} has {}", classes,
              blank, n, label);
    }
  }
  return sequences;
}

}  // namespace

Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, const CtcLossOptions& options) {
  if (is_bfloat16(log_probs)) return in_float32(ctc_loss, log_probs, targets, input_lengths, target_lengths, options);
  const Array& x = array_of(kOp, log_probs);
  require_floating(kOp, x);
  check_reduction(kOp, options.reduction);
  require(x.rank() == 2 || x.rank() == 3, "ctc_loss: log_probs must be [T, N, C] or [T, C], but has shape {}", x.shape);
  for (const Tensor& given : {log_probs, targets, input_lengths, target_lengths}) onnx::require_constant(kOp, given);
  const bool is_single = x.rank() == 2;
  const Tensor batch = is_single ? log_probs.unsqueeze(1) : log_probs;
  Tensor losses = call(Ctc(checked_sequences(batch.shape(), targets, input_lengths, target_lengths, options.blank),
                           options.zero_infinity),
                       batch);
  if (options.reduction == "mean") losses = losses / clamp(target_lengths.flatten(), 1).to(losses.dtype());
  return reduce(is_single ? losses.squeeze(0) : losses, options.reduction);
}

}  // namespace kiln
