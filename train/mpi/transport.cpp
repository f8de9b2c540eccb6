// The only code that sees MPI.

#include "distributed/transport.h"

#include <kiln/error.h>
#include <mpi.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <string>
#include <vector>

namespace kiln::distributed {
namespace {

void check(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw Error(std::string("distributed: MPI failed, most likely because another rank has ended: ") + text.data());
}

bool is_finalized() {
  int finalized = 0;
  MPI_Finalized(&finalized);
  return finalized != 0;
}

int thread_level() {
  int level = 0;
  MPI_Query_thread(&level);
  return level;
}

/// A program that starts MPI itself may have asked for less than Kiln does, and a library may grant less.
void check_thread() {
  int is_main = 0;
  MPI_Is_thread_main(&is_main);
  if (is_main != 0 || thread_level() >= MPI_THREAD_SERIALIZED) return;
  throw Error(
      "distributed: MPI's thread level is below MPI_THREAD_SERIALIZED, so only the thread that started MPI may make "
      "collective calls");
}

/// MPI's own minimum and maximum depend on the order of NaN, and of zeros, which differs from rank to rank.
template <class T, bool Greatest>
void keep_extremes(void* others, void* results, int* count, MPI_Datatype* /*type*/) {
  T* kept = static_cast<T*>(results);
  std::transform(kept, kept + *count, static_cast<const T*>(others), kept, [](T a, T b) {
    if (std::isnan(a) || std::isnan(b)) return std::numeric_limits<T>::quiet_NaN();
    const bool is_less = a == b ? std::signbit(a) : a < b;
    return is_less == Greatest ? b : a;
  });
}

template <class T, bool Greatest>
MPI_Op extreme() {
  static MPI_Op operation = MPI_OP_NULL;
  if (operation == MPI_OP_NULL) check(MPI_Op_create(keep_extremes<T, Greatest>, 1, &operation));
  return operation;
}

MPI_Op operation_of(DType dtype, ReduceOp op) {
  if (op != ReduceOp::Min && op != ReduceOp::Max) return MPI_SUM;
  const bool greatest = op == ReduceOp::Max;
  if (dtype == DType::Float32) return greatest ? extreme<float, true>() : extreme<float, false>();
  if (dtype == DType::Float64) return greatest ? extreme<double, true>() : extreme<double, false>();
  return greatest ? MPI_MAX : MPI_MIN;
}

class MpiRequest final : public Request {
 public:
  /// Calls `start(first, count, request)` for pieces whose counts fit MPI's int.
  template <class Start>
  MpiRequest(int64_t count, const Start& start) {
    check_thread();
    constexpr int64_t kLargestPiece = int64_t{1} << 27;
    for (int64_t first = 0; first < count; first += kLargestPiece) {
      check(start(first, static_cast<int>(std::min(kLargestPiece, count - first)), &pieces_.emplace_back()));
    }
  }

  bool done() override {
    int all = 0;
    check(MPI_Testall(static_cast<int>(pieces_.size()), pieces_.data(), &all, MPI_STATUSES_IGNORE));
    return all != 0;
  }

 private:
  std::vector<MPI_Request> pieces_;
};

class MpiChannel final : public Channel {
 public:
  explicit MpiChannel(MPI_Comm parent) {
    check(MPI_Comm_dup(parent, &communicator_));
    MPI_Comm_set_errhandler(communicator_, MPI_ERRORS_RETURN);
  }
  ~MpiChannel() override {
    if (!is_finalized()) MPI_Comm_free(&communicator_);
  }

  RequestPtr all_reduce(void* values, int64_t count, DType dtype, ReduceOp op) override {
    MPI_Datatype type = dtype == DType::Float32 ? MPI_FLOAT : dtype == DType::Float64 ? MPI_DOUBLE : MPI_INT64_T;
    MPI_Op operation = operation_of(dtype, op);
    const int64_t width = dtype == DType::Float32 ? 4 : 8;
    return std::make_unique<MpiRequest>(count, [&](int64_t first, int length, MPI_Request* request) {
      return MPI_Iallreduce(MPI_IN_PLACE, static_cast<char*>(values) + (first * width), length, type, operation,
                            communicator_, request);
    });
  }

  RequestPtr broadcast(void* bytes, int64_t count, int source) override {
    return std::make_unique<MpiRequest>(count, [&](int64_t first, int length, MPI_Request* request) {
      return MPI_Ibcast(static_cast<char*>(bytes) + first, length, MPI_BYTE, source, communicator_, request);
    });
  }

  std::unique_ptr<Channel> duplicate() override { return std::make_unique<MpiChannel>(communicator_); }

 private:
  MPI_Comm communicator_ = MPI_COMM_NULL;
};

class MpiTransport final : public Transport {
 public:
  MpiTransport() {
    int initialized = 0;
    MPI_Initialized(&initialized);
    owns_mpi_ = initialized == 0;
    int provided = 0;
    if (owns_mpi_) check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided));
    check_thread();
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
    world_ = std::make_unique<MpiChannel>(MPI_COMM_WORLD);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  Channel& world() override { return *world_; }
  bool allows_threads() const override { return thread_level() >= MPI_THREAD_FUNNELED; }
  bool is_open() const override { return !is_finalized(); }
  void close() override {
    world_.reset();
    if (owns_mpi_) MPI_Finalize();
  }
  void abort(int status) override { MPI_Abort(MPI_COMM_WORLD, status); }

 private:
  bool owns_mpi_ = false;
  int rank_ = 0;
  int size_ = 1;
  std::unique_ptr<Channel> world_;
};

}  // namespace
}  // namespace kiln::distributed

kiln::distributed::Transport* kiln_open_transport() { return new kiln::distributed::MpiTransport; }
