#include "distributed/collectives.h"

#include <kiln/autograd.h>
#include <cstring>

#include "array_math.h"
#include "distributed/job.h"
#include "tensor_arrays.h"

namespace kiln::distributed {
namespace {

int64_t bytes_of(const Array& array) { return array.numel() * static_cast<int64_t>(size_of(array.dtype)); }

const Array& target_of(const char* op, const Tensor& tensor) {
  const NoGradGuard no_grad;
  return writable(op, tensor);
}

/// `array` is undefined on the other ranks.
Array broadcast_with_shape(const Array& array) {
  std::array<int64_t, 2> header{static_cast<int64_t>(array.dtype), array.rank()};
  job::broadcast(header.data(), sizeof header, 0);
  Shape shape = array.defined() ? array.shape : Shape::filled(header[1], 0);
  job::broadcast(shape.begin(), shape.size() * static_cast<int64_t>(sizeof(int64_t)), 0);
  Array result = array.defined() ? to_contiguous(array) : Array::empty(shape, static_cast<DType>(header[0]));
  job::broadcast(result.write_bytes(), bytes_of(result), 0);
  return result;
}

}  // namespace

void init(const InitOptions& options) {
  require(options.timeout_seconds > 0, "distributed::init: timeout_seconds must be positive, but is {}",
          options.timeout_seconds);
  job::set_timeout(options.timeout_seconds);
  job::join();
}

int rank() {
  job::join();
  return job::rank();
}

int world_size() {
  job::join();
  return job::size();
}

Tensor shard(const Tensor& batch) {
  require(array_of("shard", batch).rank() > 0, "shard: the batch must have at least one dimension");
  if (world_size() == 1) return batch;
  const auto [first, count] = job::part_of(batch.size(0));
  return batch.narrow(0, first, count);
}

void all_reduce(const Tensor& tensor, ReduceOp op) {
  const Array& array = target_of("all_reduce", tensor);
  require(is_floating_point(array.dtype) || (array.dtype == DType::Int64 && op != ReduceOp::Avg),
          "all_reduce: the tensor must be float32 or float64, or int64 unless it is averaged, but is {}", array.dtype);
  if (world_size() == 1) return;
  constexpr std::array kNames{"Sum", "Avg", "Min", "Max"};
  job::Agreement(fmt::format("all_reduce ({}) of {} {}", kNames.at(static_cast<size_t>(op)), array.dtype, array.shape))
      .confirm();
  const Array values = to_contiguous(widened(array));
  job::all_reduce(values.write_bytes(), values.numel(), values.dtype, op == ReduceOp::Avg ? ReduceOp::Sum : op);
  if (op == ReduceOp::Avg) multiply_into(values, values, 1.0 / job::size());
  if (values.storage != array.storage) copy(array, values);
}

double all_reduce(double value, ReduceOp op) {
  const Tensor tensor = wrap(filled({}, value, DType::Float64));
  all_reduce(tensor, op);
  return tensor.item<double>();
}

void broadcast(const Tensor& tensor, int src) {
  const Array& array = target_of("broadcast", tensor);
  require(src >= 0 && src < world_size(), "broadcast: src must be from 0 to {}, but is {}", world_size() - 1, src);
  if (world_size() == 1) return;
  job::Agreement(fmt::format("broadcast of {} {} from rank {}", array.dtype, array.shape, src)).confirm();
  broadcast_arrays({array}, src);
}

void barrier() {
  if (world_size() > 1) job::Agreement("barrier").confirm();
}

void broadcast_arrays(const std::vector<Array>& arrays, int source) {
  int64_t total = 0;
  for (const Array& array : arrays) total += round_up(bytes_of(array), 8);
  if (total == 0) return;
  const Array message = filled({total}, 0, DType::UInt8);
  const auto for_each_place = [&](FunctionRef<void(const Array& array, const Array& place)> visit) {
    int64_t start = 0;
    for (const Array& array : arrays) {
      visit(array, {message.storage, array.dtype, array.shape, contiguous_strides(array.shape),
                    start / static_cast<int64_t>(size_of(array.dtype))});
      start += round_up(bytes_of(array), 8);
    }
  };
  if (job::rank() == source) for_each_place([](const Array& array, const Array& place) { copy(place, array); });
  job::broadcast(message.write_bytes(), total, source);
  if (job::rank() == source) return;
  for_each_place([](const Array& array, const Array& place) {
    if (std::memcmp(to_contiguous(array).read_bytes(), place.read_bytes(), bytes_of(array)) != 0) copy(array, place);
  });
}

StateDict from_first_rank(const std::string& what, FunctionRef<StateDict()> read) {
  job::Agreement(what).confirm();
  StateDict own;
  std::string failure;
  try {
    if (job::rank() == 0) own = read();
  } catch (const std::exception& error) {
    failure = error.what();
  }
  failure = job::broadcast(failure, 0);
  require(failure.empty(), "{}", failure);

  size_t count = own.size();
  job::broadcast(&count, sizeof count, 0);
  StateDict result;
  while (result.size() < count) {
    const auto entry = own.empty() ? StateDict::node_type() : own.extract(own.begin());
    const std::string name = job::broadcast(entry ? entry.key() : "", 0);
    result[name] = wrap(broadcast_with_shape(entry ? optional_array(entry.mapped()) : Array()));
  }
  return result;
}

void sum_statistics(std::span<double> values) {
  job::Agreement(fmt::format("batch norm of {} channels", values.size() / 2)).confirm();
  job::all_reduce(values.data(), std::ssize(values), DType::Float64, ReduceOp::Sum);
}

}  // namespace kiln::distributed
