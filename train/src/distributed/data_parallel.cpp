#include <kiln/distributed.h>
#include <kiln/nn/exported.h>
#include <kiln/nn/normalization.h>

#include <algorithm>
#include <unordered_map>

#include "backward_listener.h"
#include "distributed/bucket.h"
#include "distributed/collectives.h"
#include "distributed/job.h"
#include "require.h"

namespace kiln::distributed {
namespace {

constexpr const char* kOp = "DataParallel";

std::vector<Array> arrays_of(const std::vector<Tensor>& tensors) {
  std::vector<Array> arrays;
  arrays.reserve(tensors.size());
  for (const Tensor& tensor : tensors) arrays.push_back(array_of(kOp, tensor));
  return arrays;
}

/// A line for each tensor that the ranks will exchange.
std::string listing(const nn::Module& model, bool with_buffers) {
  std::string text;
  for (const auto& [name, tensor] : model.named_parameters()) {
    text += fmt::format("\n{} {} as {} {}", tensor.requires_grad() ? "parameter" : "frozen parameter", name,
                        tensor.dtype(), tensor.shape());
  }
  if (!with_buffers) return text;
  for (const auto& [name, tensor] : model.named_buffers()) {
    text += fmt::format("\nbuffer {} as {} {}", name, tensor.dtype(), tensor.shape());
  }
  return text;
}

void synchronize_batch_norms(nn::Module& model, SumOverRanks sum) {
  for (nn::Module* module : model.modules()) {
    if (auto* part = dynamic_cast<nn::ExportedPart*>(module)) part->synchronize(sum);
    if (auto* norm = dynamic_cast<nn::BatchNorm1d*>(module)) norm->synchronize(sum);
    if (auto* norm = dynamic_cast<nn::BatchNorm2d*>(module)) norm->synchronize(sum);
    if (auto* norm = dynamic_cast<nn::BatchNorm3d*>(module)) norm->synchronize(sum);
  }
}

}  // namespace

class DataParallel::Averager final : public autograd::BackwardListener {
 public:
  Averager(nn::Module& model, const data::DataLoader* loader, const DataParallelOptions& options)
      : model_(&model), loader_(loader), options_(options) {
    require(options.bucket_cap_mb >= 0, "DataParallel: bucket_cap_mb must not be negative, but is {}",
            options.bucket_cap_mb);
    require(loader == nullptr || loader->sharded(), "DataParallel: the loader must be made with {{.sharded = true}}");
    if (world_size() == 1) return;
    job::Agreement("a new DataParallel").confirm();
    job::Agreement(fmt::format("sync_batch_norm {}, broadcast_buffers {}, bucket_cap_mb {}{}", options.sync_batch_norm,
                               options.broadcast_buffers, options.bucket_cap_mb, listing(model, true)))
        .confirm("the ranks built different models");
    for (const Array& parameter : arrays_of(model.parameters())) broadcast_arrays({parameter}, 0);
    broadcast_arrays(arrays_of(model.buffers()), 0);
    channel_ = job::open_channel();
    job::separate_random_numbers();
    if (options.sync_batch_norm) synchronize_batch_norms(model, sum_statistics);
    add_listener(*this);
  }

  ~Averager() override {
    if (!channel_) return;
    remove_listener(*this);
    if (options_.sync_batch_norm) synchronize_batch_norms(*model_, nullptr);
  }

  bool begin(Reached reached) override {
    std::vector<Tensor> leaves = model_->parameters();
    std::erase_if(leaves, [](const Tensor& parameter) { return !parameter.requires_grad() || !parameter.is_leaf(); });
    if (std::ranges::none_of(leaves, [&](const Tensor& leaf) { return reached(leaf) != nullptr; })) return false;
    require(!step_, "DataParallel: a backward pass reached the model while another one was running");
    if (!communicates) return true;

    step_.emplace(describe_step());
    // Backward comes to the last parameters first.
    for (auto leaf = leaves.rbegin(); leaf != leaves.rend(); ++leaf) {
      std::vector<Bucket>& buckets = step_->buckets;
      if (buckets.empty() || !buckets.back().takes(*leaf, options_.bucket_cap_mb * (1 << 20))) buckets.emplace_back();
      buckets.back().add(*leaf);
      if (reached(*leaf) == nullptr) continue;
      ++buckets.back().awaited;
      step_->bucket_of[reached(*leaf)] = buckets.size() - 1;
    }
    return true;
  }

  std::optional<double> weight() const override {
    if (!share && loader_ == nullptr) return std::nullopt;
    return (share ? *share : loader_->share()) * job::size();
  }

  void finished_with(Leaf leaf) override {
    if (!step_) return;
    const auto found = step_->bucket_of.find(leaf);
    if (found != step_->bucket_of.end()) --step_->buckets[found->second].awaited;
  }

  // Buckets start in order, which keeps the ranks in step even if their graphs differ.
  void poll() override {
    if (!step_ || !step_->agreement.holds()) return;
    auto& [agreement, buckets, bucket_of, started, finished] = *step_;
    while (started < buckets.size() && buckets[started].awaited == 0) buckets[started++].start(*channel_);
    while (finished < started && buckets[finished].done()) buckets[finished++].finish();
  }

  void end() override {
    if (!step_) return;
    auto& [agreement, buckets, bucket_of, started, finished] = *step_;
    agreement.confirm();
    while (started < buckets.size()) buckets[started++].start(*channel_);
    while (finished < started) buckets[finished++].finish();
    if (options_.broadcast_buffers) broadcast_arrays(arrays_of(model_->buffers()), 0);
    step_.reset();
  }

  // The step stays, since MPI may still hold its memory.
  void abandon() noexcept override { job::mark_broken(); }

  std::optional<double> share;
  bool communicates = true;

 private:
  struct Step {
    explicit Step(std::string what) : agreement(std::move(what)) {}

    job::Agreement agreement;
    std::vector<Bucket> buckets;
    std::unordered_map<Leaf, size_t> bucket_of;
    size_t started = 0;
    size_t finished = 0;
  };

  std::string describe_step() const {
    const std::string position =
        loader_ == nullptr ? "" : fmt::format(" in epoch {}, batch {}", loader_->epoch(), loader_->batch());
    return "a backward pass" + position + listing(*model_, options_.broadcast_buffers);
  }

  nn::Module* model_;
  const data::DataLoader* loader_;
  DataParallelOptions options_;
  std::unique_ptr<Channel> channel_;
  std::optional<Step> step_;
};

DataParallel::DataParallel(nn::Module& model, const DataParallelOptions& options)
    : averager_(std::make_unique<Averager>(model, nullptr, options)) {}

DataParallel::DataParallel(nn::Module& model, const data::DataLoader& loader, const DataParallelOptions& options)
    : averager_(std::make_unique<Averager>(model, &loader, options)) {}

DataParallel::~DataParallel() = default;

void DataParallel::set_share(double fraction) {
  require(fraction >= 0 && fraction <= 1, "DataParallel: a share must be from 0 to 1, but is {}", fraction);
  averager_->share = fraction;
}

DataParallel::NoSync DataParallel::no_sync(bool active) { return {*averager_, active}; }

DataParallel::NoSync::NoSync(Averager& averager, bool active)
    : averager_(&averager), outer_(std::exchange(averager.communicates, averager.communicates && !active)) {}

DataParallel::NoSync::~NoSync() { averager_->communicates = outer_; }

}  // namespace kiln::distributed
