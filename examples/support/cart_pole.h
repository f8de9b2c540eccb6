#pragma once

#include <kiln/ops.h>

#include <numbers>

namespace examples {

/// Many poles, each on a cart that is pushed left or right. The equations are those of Barto, Sutton and Anderson
/// (1983), and the constants and limits those of Gymnasium's CartPole-v1.
struct CartPoles {
  using Tensor = kiln::Tensor;
  static constexpr int64_t kLongestEpisode = 500;

  struct Outcome {
    Tensor next;   ///< The state that the step led to, before any new start.
    Tensor fell;   ///< Whether the pole fell, or the cart left the track.
    Tensor ended;  ///< That, or the time is up.
  };

  explicit CartPoles(int64_t count) : state(starts(count)), age(kiln::zeros({count})) {}

  /// An action is 0 for left and 1 for right. An episode that ends starts again.
  Outcome step(const Tensor& actions) {
    constexpr double kGravity = 9.8, kMass = 1.1, kPoleMass = 0.1, kHalfLength = 0.5, kForce = 10, kSeconds = 0.02;
    const auto [position, speed, angle, spin] = kiln::unpack<4>(state.unbind(1));
    const Tensor push = ((actions * 2 - 1) * kForce + kPoleMass * kHalfLength * spin.square() * angle.sin()) / kMass;
    const Tensor spin_gain = (kGravity * angle.sin() - angle.cos() * push) /
                             (kHalfLength * (4.0 / 3 - kPoleMass * angle.cos().square() / kMass));
    const Tensor speed_gain = push - kPoleMass * kHalfLength * spin_gain * angle.cos() / kMass;
    const Tensor next = state + kSeconds * kiln::stack({speed, speed_gain, spin, spin_gain}, 1);

    const Tensor fell = (next.select(1, 0).abs() > 2.4) | (next.select(1, 2).abs() > 12 * std::numbers::pi / 180);
    const Tensor ended = fell | (age + 1 == kLongestEpisode);
    state = where(ended.unsqueeze(1), starts(age.size(0)), next);
    age = where(ended, 0, age + 1);
    return {next, fell, ended};
  }

  Tensor state;  ///< [count, 4]: the cart's position and speed, and the pole's angle and its rate.
  Tensor age;

 private:
  static Tensor starts(int64_t count) { return kiln::empty({count, 4}).uniform_(-0.05, 0.05); }
};

}  // namespace examples
