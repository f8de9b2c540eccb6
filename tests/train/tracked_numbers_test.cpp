#include <kiln/checkpoint.h>

#include <cmath>

#include "expect_error.h"
#include "scratch_folder.h"

namespace kiln {
namespace {

template <class To, class From>
To reloaded(From saved) {
  const ScratchFolder folder;
  Checkpoint().track("x", saved).save(folder.path("state"));
  To loaded = 1;
  Checkpoint().track("x", loaded).load(folder.path("state"));
  return loaded;
}

template <class T>
void expect_round_trips() {
  using Limits = std::numeric_limits<T>;
  for (const T value : {Limits::lowest(), Limits::max(), static_cast<T>(Limits::max() / 3), Limits::denorm_min(),
                        Limits::infinity(), static_cast<T>(1 + Limits::epsilon())}) {
    EXPECT_EQ(reloaded<T>(value), value) << typeid(T).name();
  }
  if constexpr (std::is_floating_point_v<T>) {
    EXPECT_TRUE(std::isnan(reloaded<T>(Limits::quiet_NaN())));
    EXPECT_TRUE(std::signbit(reloaded<T>(-T{0})));
  }
}

TEST(TrackedNumbers, ComeBackExactly) {
  []<class... T>(T...) { (expect_round_trips<T>(), ...); }(true, 'a', int8_t{}, uint8_t{}, int16_t{}, uint16_t{}, 0, 0U,
                                                           0L, 0UL, 0LL, 0ULL, 0.0F, 0.0, 0.0L);
}

TEST(TrackedNumbers, GoIntoAnotherTypeOnlyIfTheyFit) {
  EXPECT_EQ(reloaded<uint8_t>(int64_t{255}), 255);
  EXPECT_EQ(reloaded<float>(0.25), 0.25F);
  EXPECT_EQ(reloaded<double>(-7), -7);
  EXPECT_ERROR("cannot hold the saved value 256", reloaded<uint8_t>(256));
  EXPECT_ERROR("cannot hold the saved value -1", reloaded<uint64_t>(-1));
  EXPECT_ERROR("cannot hold the saved value 2", reloaded<bool>(2));
  EXPECT_ERROR("cannot hold the saved value 18446744073709551615", reloaded<int64_t>(UINT64_MAX));
  EXPECT_ERROR("cannot hold the saved value 16777217", reloaded<float>(16777217));
  EXPECT_ERROR("cannot hold", reloaded<float>(0.1));
  EXPECT_ERROR("cannot hold", reloaded<float>(1e300));
  EXPECT_ERROR("cannot hold", reloaded<double>(0.1L));
  EXPECT_ERROR("cannot hold", reloaded<int>(0.1L));
  EXPECT_ERROR("must be int64, but is float64", reloaded<int>(NAN));
}

}  // namespace
}  // namespace kiln
