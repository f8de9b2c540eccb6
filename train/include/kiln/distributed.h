#pragma once

#include <kiln/data/loader.h>
#include <kiln/nn/module.h>
#include <kiln/scoped.h>

#include <memory>

/// Data-parallel training over MPI. A program that no launcher started is a job of one rank, and all of this is then
/// free. Every rank must make the collective calls in the same order, from one thread at a time.
namespace kiln::distributed {

struct InitOptions {
  /// How long a rank waits for the others before it throws.
  double timeout_seconds = 1800;
};

/// Joins the job, and shares the machine's cores among its ranks. From then on only rank 0 shows progress, logs and
/// writes checkpoints. Anything else here joins too, but call this first, before any work.
void init(const InitOptions& options = {});
int rank();
int world_size();

/// This rank's rows of a batch that every rank holds. The first ranks get one more where they do not divide evenly.
Tensor shard(const Tensor& batch);

// Collective calls. Autograd does not follow them.

/// NaN on any rank gives NaN on all.
enum class ReduceOp : uint8_t { Sum, Avg, Min, Max };

/// In place, for float32, float64 and int64.
void all_reduce(const Tensor& tensor, ReduceOp op = ReduceOp::Sum);
[[nodiscard]] double all_reduce(double value, ReduceOp op = ReduceOp::Sum);
/// In place, from rank `src`.
void broadcast(const Tensor& tensor, int src = 0);
void barrier();

struct DataParallelOptions {
  /// Batch norm in training takes its statistics over the whole batch, not over this rank's part.
  bool sync_batch_norm = false;
  /// After each backward pass that averages gradients, all ranks take the buffers of rank 0.
  bool broadcast_buffers = true;
  /// Gradients travel in buckets of about this many MiB.
  double bucket_cap_mb = 25;
};

/// While one lives, each backward pass that reaches `model` is a collective call that averages its gradients over the
/// ranks. The training loop stays as it is. The model, and the loader if there is one, must outlive it.
class DataParallel : Scoped {
  class Averager;

 public:
  /// Collective. Copies the parameters and buffers of rank 0 to all, and gives each rank random numbers of its own.
  /// Throws if the ranks built different models.
  explicit DataParallel(nn::Module& model, const DataParallelOptions& options = {});
  /// Also weighs each rank by its share of the loader's present batch, so that a plain mean over samples has the
  /// gradient that it would have in one process.
  DataParallel(nn::Module& model, const data::DataLoader& loader, const DataParallelOptions& options = {});
  ~DataParallel();

  /// For batches that come from elsewhere: this rank's fraction of the samples, from now on.
  void set_share(double fraction);

  class NoSync : Scoped {
   public:
    ~NoSync();

   private:
    friend class DataParallel;
    NoSync(Averager& averager, bool active);

    Averager* averager_;
    bool outer_;
  };

  /// While the result lives, and if `active`, gradients only add up locally. The next other pass averages the totals.
  [[nodiscard]] NoSync no_sync(bool active = true);

 private:
  std::unique_ptr<Averager> averager_;
};

}  // namespace kiln::distributed
