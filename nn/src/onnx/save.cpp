#include <kiln/autocast.h>
#include <kiln/autograd.h>
#include <kiln/onnx.h>
#include <kiln/ops.h>

#include <algorithm>
#include <set>

#include "eval_scope.h"
#include "log.h"
#include "onnx/batch.h"
#include "onnx/model_file.h"
#include "onnx_trace.h"
#include "tensor_arrays.h"

namespace kiln::onnx {
namespace {

using Tensors = std::vector<Tensor>;

constexpr const char* kOp = "onnx::save";
constexpr const char* kAdvice = "Set dynamic_batch to false for a file with a fixed batch size";

/// Two would fit any line.
constexpr size_t kFewestSizes = 3;
// Larger batches are tried too, for as long as they are cheap, since a model may treat them otherwise.
constexpr std::array<int64_t, 4> kLargeBatches{16, 65, 256, 1025};
constexpr int64_t kMostElements = 1 << 30;
constexpr int64_t kLargestTensor = 1 << 26;

BatchDims batch_dims_of(const Tensors& examples, const SaveOptions& options) {
  BatchDims dims = options.batch_dims;
  require(dims.empty() || dims.size() == examples.size(), "{}: there are {} batch_dims for {} inputs", kOp, dims.size(),
          examples.size());
  dims.resize(examples.size());
  std::optional<int64_t> size;
  for (size_t i = 0; i < examples.size(); ++i) {
    const Shape& shape = array_of(kOp, examples[i]).shape;
    if (options.batch_dims.empty() && !shape.empty() && shape[0] == size.value_or(shape[0])) dims[i] = 0;
    if (!dims[i] || !options.dynamic_batch) continue;
    require(!shape.empty(), "{}: input {} has no dimension to be the batch", kOp, i);
    dims[i] = wrap_axis(kOp, *dims[i], shape.size());
    require(shape[*dims[i]] > 0, "{}: the batch of input {} is empty", kOp, i);
    require(shape[*dims[i]] == size.value_or(shape[*dims[i]]),
            "{}: input {} has a batch of {}, but an earlier one of {}", kOp, i, shape[*dims[i]], size.value_or(0));
    size = shape[*dims[i]];
  }
  return options.dynamic_batch ? dims : BatchDims(examples.size());
}

class Exporter {
 public:
  Exporter(nn::Module& model, FunctionRef<Tensors(Tensors&)> function, const Tensors& examples, BatchDims dims)
      : function_(function),
        examples_(&examples),
        state_(model.named_parameters()),
        dims_(std::move(dims)),
        is_exported_(dynamic_cast<nn::ExportedModule*>(&model) != nullptr) {
    for (auto& buffer : model.named_buffers()) state_.push_back(std::move(buffer));
    leader_ = std::ranges::find_if(dims_, &std::optional<int64_t>::has_value) - dims_.begin();
    if (has_batch()) batch_ = examples[leader_].size(*dims_[leader_]);
  }

  void save(const std::string& path, const SaveOptions& options) {
    // A model may fill a cache in its first call, so only the later ones must be alike.
    require_fits_in_file(probe(batch_).graph);
    probes_.push_back(probe(batch_));
    if (const auto origin = first_difference(probes_[0], probe_with_other_values())) {
      fail(
          "{}: two calls on inputs of the same shapes differ at {}. The model keeps state, draws random numbers, or "
          "computes on another thread",
          kOp, *origin);
    }
    if (has_batch()) try_other_sizes();
    const Graph graph = has_batch() ? with_any_batch(probes_, dims_) : probes_[0].graph;
    write_model(graph, ports("input", options.input_names, &Graph::input_shapes),
                ports("output", options.output_names, &Graph::output_shapes), path);
  }

 private:
  bool has_batch() const { return leader_ < dims_.size(); }

  /// A trace on copies of the examples, whose samples repeat as often as it takes.
  Probe probe(int64_t batch, double scale = 1) {
    Tensors inputs;
    for (size_t i = 0; const Tensor& example : *examples_) {
      const auto dim = dims_[i++];
      inputs.push_back(dim ? index_select(example, *dim, remainder(arange(batch), batch_)).contiguous()
                           : example.clone());
      if (scale != 1 && is_floating_point(example.dtype())) inputs.back() *= scale;
    }
    Traced traced = trace(function_, std::move(inputs), state_);
    affordable_ = batch * std::min(kMostElements / (traced.elements + 1), kLargestTensor / (traced.largest + 1));
    return {batch, std::move(traced.graph)};
  }

  /// Shows a value that has got into the graph unseen. The model may reject such inputs.
  Probe probe_with_other_values() {
    try {
      return probe(batch_, 0.75);
    } catch (const std::exception&) {
      return probe(batch_);
    }
  }

  void try_other_sizes() {
    const int64_t base = std::max<int64_t>(batch_, 3);
    int64_t largest = (2 * base) + 1;
    for (const int64_t batch : std::set<int64_t>{2, 3, base + 1, largest}) try_size(batch);
    if (probes_.size() < kFewestSizes + (batch_ == 1 ? 1 : 0)) return settle_for_one_size();
    for (const int64_t batch : kLargeBatches) {
      if (batch <= largest) continue;
      if (batch > affordable_) {
        logging::info(
            fmt::format("{}: the model is large, so it was checked only for batches of up to {}", kOp, largest));
        break;
      }
      try_size(largest = batch);
    }
    try_size(1);
  }

  /// A size at which the model itself fails says nothing against the file.
  void try_size(int64_t batch) {
    if (batch == batch_) return;
    Probe other;
    try {
      other = probe(batch);
    } catch (const Refusal&) {
      throw;
    } catch (const std::exception& error) {
      if (failure_.empty()) failure_ = fmt::format("with a batch of {} it fails: {}", batch, error.what());
      return;
    }
    const auto origin = first_difference(probes_[0], other);
    // squeeze() drops a batch of one by accident. The file keeps that dimension, as PyTorch's does.
    if (origin == "squeeze" && batch == 1 && have_same_operators(probes_[0], other)) return;
    require(!origin, "{}: with batches of {} and {} the model differs at {}, by more than sizes. {}", kOp, batch_,
            batch, origin.value_or(""), kAdvice);
    probes_.push_back(std::move(other));
  }

  void settle_for_one_size() {
    // A program from PyTorch states its shapes, so there the batch size is known to be a constant.
    require(
        is_exported_ && probes_.size() == 1,
        "{}: the batch size {} cannot be told from a constant in the model, since {}. Take it from the input, as in "
        "x.size(0), or name the batch_dims. {}",
        kOp, batch_, failure_, kAdvice);
    logging::warn(
        fmt::format("{}: the file takes only the shapes of the examples, as the model does: {}", kOp, failure_));
    leader_ = dims_.size();
  }

  std::vector<Port> ports(const std::string& kind, const std::vector<std::string>& names,
                          std::vector<Shape> Graph::* shapes) const {
    const size_t count = (probes_[0].graph.*shapes).size();
    require(names.empty() || names.size() == count, "{}: there are {} {}_names for {} {}s", kOp, names.size(), kind,
            count, kind);
    std::vector<Port> all(count);
    for (size_t i = 0; i < count; ++i) {
      all[i].name = !names.empty() ? names[i] : (count == 1 ? kind : fmt::format("{}_{}", kind, i));
      for (int64_t axis = 0; const int64_t size : (probes_[0].graph.*shapes)[i]) {
        bool is_fixed = true;
        bool is_batch = true;
        for (const auto& [batch, graph] : probes_) {
          is_fixed = is_fixed && (graph.*shapes)[i][axis] == size;
          is_batch = is_batch && (graph.*shapes)[i][axis] == batch;
        }
        all[i].sizes.emplace_back(size);
        if (!is_fixed) all[i].sizes.back() = is_batch ? "batch" : fmt::format("{}_size_{}", all[i].name, axis);
        ++axis;
      }
    }
    return all;
  }

  FunctionRef<Tensors(Tensors&)> function_;
  const Tensors* examples_;
  std::vector<std::pair<std::string, Tensor>> state_;
  BatchDims dims_;
  bool is_exported_;
  size_t leader_;  ///< The first input that has a batch.
  int64_t batch_ = 0;
  std::vector<Probe> probes_;  ///< The examples' comes first.
  int64_t affordable_ = 0;     ///< The largest batch that is cheap, going by the last one.
  std::string failure_;
};

}  // namespace

void save(nn::Module& model, FunctionRef<Tensors(Tensors&)> function, const Tensors& example_inputs,
          const std::string& path, const SaveOptions& options) {
  refuse(kOp, "is called by the model that it traces");
  const nn::EvalScope eval(model);
  const NoGradGuard no_grad;
  const AutocastGuard autocast(false);
  Exporter(model, function, example_inputs, batch_dims_of(example_inputs, options)).save(path, options);
}

}  // namespace kiln::onnx
