// The cost of a call on a hit, on a bypass and with both caches off.

#include <kiln/kiln.h>

#include <chrono>

#include "convolution/geometry.h"
#include "primitive.h"
#include "support/command_line.h"

namespace kiln::benchmarks {
namespace {

auto& lookups = cache::SignatureCache::create("lookup", "forward");

/// What a convolution does before it runs: it builds its key, and gets its primitive.
void look_up(const ConvGeometry& g) {
  cached(lookups, cache::Signature(g), [&] {
    return Primitive(lookups, [&](const auto& engine, const auto& attributes) {
      const auto padding = to_dims(last_axes(g.padding, g.rank));
      return dnnl::convolution_forward::primitive_desc(
          engine, dnnl::prop_kind::forward_training, dnnl::algorithm::convolution_direct,
          channels_last_desc(g.input_shape()), any_desc(g.weight_shape()), channels_last_desc(g.output_shape()),
          to_dims(last_axes(g.stride, g.rank)), padding, padding, attributes);
    });
  });
}

/// The microseconds of one call, as the median over batches that are long enough for the clock.
double microseconds(FunctionRef<void()> call, double seconds) {
  const auto time = [&](int64_t calls) {
    const auto start = std::chrono::steady_clock::now();
    for (int64_t i = 0; i < calls; ++i) call();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  constexpr double kBatchSeconds = 1e-3;
  call();
  int64_t calls = 1;
  while (time(calls) < kBatchSeconds) calls *= 2;
  std::vector<double> batches;
  double spent = 0;
  while (batches.empty() || spent < seconds) spent += batches.emplace_back(time(calls));
  std::ranges::sort(batches);
  return 1e6 * batches[batches.size() / 2] / static_cast<double>(calls);
}

void print_row(const char* name, const std::string& op, double seconds, FunctionRef<void()> call) {
  cache::set_limit(cache::kDefaultLimit);
  dnnl::set_primitive_cache_capacity(cache::kDefaultLimit);
  cache::set_bypass({});
  const double hit = microseconds(call, seconds);
  cache::set_bypass({op});
  const double bypass = microseconds(call, seconds);
  dnnl::set_primitive_cache_capacity(0);
  const double off = microseconds(call, seconds);
  std::printf("%-20s%10.3f%12.3f%14.1f%14.3f\n", name, hit, bypass, off, hit / bypass);
}

void print_table(double seconds) {
  // One thread and tiny tensors, so that the arithmetic hides little of the cost.
  set_num_threads(1);
  set_kernels(Kernels::OneDnn);  // Kiln's own kernels, which tensors this small would get, use no cache.
  const ConvGeometry geometry{.rank = 2,
                              .batch = 1,
                              .groups = 1,
                              .in_channels = 16,
                              .out_channels = 16,
                              .in = {1, 5, 5},
                              .out = {1, 3, 3},
                              .kernel = {1, 3, 3},
                              .stride = {1, 2, 2},
                              .dilation = {1, 1, 1},
                              .padding = {0, 1, 1}};
  const Tensor image = randn({1, 5, 5, 16}).permute({0, 3, 1, 2});
  const Tensor filters = randn(geometry.weight_shape());
  const Tensor row = randn({1, 16});
  const Tensor matrix = randn({16, 16});

  std::printf("%-20s%10s%12s%14s%14s\n", "microseconds", "hit", "bypass", "both off", "hit / bypass");
  print_row("convolution lookup", "lookup", seconds, [&] { look_up(geometry); });
  print_row("conv2d call", "convolution", seconds,
            [&] { conv2d(image, filters, {}, {.stride = 2, .padding = 1}).materialize(); });
  print_row("avg_pool2d call", "pooling", seconds, [&] { avg_pool2d(image, 2).materialize(); });
  print_row("linear call", "linear", seconds, [&] { linear(row, matrix).materialize(); });
}

}  // namespace
}  // namespace kiln::benchmarks

int main(int argc, char** argv) {
  examples::CommandLine command_line("Times calls on a hit, on a bypass to oneDNN's cache, and with both caches off.");
  double seconds = 0.3;
  command_line.add("--seconds", seconds, "The time for each figure");
  return command_line.run(argc, argv, [&] { kiln::benchmarks::print_table(seconds); });
}
