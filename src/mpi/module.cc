// The MPI module: the only code that links against MPI.
//
// Every exchange starts with a roll call, in which each rank gives the hash of its label. A rank
// that finishes answers one last roll call. So ranks that disagree, or that wait for one that has
// gone, find out instead of hanging or mixing unrelated data.
#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <sstream>
#include <thread>
#include <vector>

#include "graph/check.h"
#include "ops/communicator.h"

namespace faltung {
namespace {

using Int = std::int64_t;

// MPI counts in ints.
constexpr Int kMostPerMessage = Int{1} << 30;
// A label's hash is made odd, so it is never this.
constexpr std::uint64_t kLeaving = 0;

void check(int status) {
  if (status == MPI_SUCCESS) return;
  std::string message(MPI_MAX_ERROR_STRING, '\0');
  int length = 0;
  MPI_Error_string(status, message.data(), &length);
  fail<DeviceError>("MPI failed: {}", message.substr(0, length));
}

/// Throws an error that names the first line in which rank 0's label and another's differ.
[[noreturn]] void refuse(const std::string& first, const std::string& other, int rank) {
  std::istringstream ours(first);
  std::istringstream theirs(other);
  const auto next = [](std::istream& lines) {
    std::string line;
    return std::getline(lines, line) ? line : "missing";
  };
  std::string a = next(ours);
  std::string b = next(theirs);
  if (a != b) fail("the ranks are out of step: rank 0 is at {}, but rank {} at {}", a, rank, b);
  int value = -1;
  for (; a == b; ++value) {
    a = next(ours);
    b = next(theirs);
  }
  fail<ShapeError>("value {} is {} on rank 0, but {} on rank {}", value, a, b, rank);
}

/// At a successful exit, stops MPI. After a failure, that could wait forever for the other ranks,
/// whereas the launcher ends them all when a process exits without it.
void finalize_at_exit() {
  static const pid_t owner = getpid();
  on_exit(
      [](int status, void* /*argument*/) {
        int finalized = 0;
        MPI_Finalized(&finalized);
        if (status == 0 && finalized == 0 && getpid() == owner) MPI_Finalize();
      },
      nullptr);
}

class World final : public Communicator {
 public:
  World() {
    // The program may have started MPI itself, and then also stops it.
    int started = 0;
    check(MPI_Initialized(&started));
    if (started == 0) {
      int provided = 0;
      check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided));
      finalize_at_exit();
    }
    check(MPI_Query_thread(&thread_level_));
    check_thread();
    check(MPI_Comm_dup(MPI_COMM_WORLD, &comm_));
    check(MPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN));
    check(MPI_Comm_rank(comm_, &rank_));
    check(MPI_Comm_size(comm_, &size_));

    // MPI_Finalize, whoever calls it, begins by deleting the attributes of MPI_COMM_SELF.
    const auto on_delete = [](MPI_Comm /*self*/, int /*key*/, void* world, void* /*state*/) {
      static_cast<const World*>(world)->leave();
      return MPI_SUCCESS;
    };
    int key = 0;
    check(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key, nullptr));
    check(MPI_Comm_set_attr(MPI_COMM_SELF, key, this));
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void mean(const std::string& label, DType dtype, Int count, const void* from,
            void* to) const override {
    const std::scoped_lock lock(mutex_);
    agree(label);
    if (dtype == DType::float64) {
      average(static_cast<const double*>(from), static_cast<double*>(to), count, MPI_DOUBLE);
    } else {
      average(static_cast<const float*>(from), static_cast<float*>(to), count, MPI_FLOAT);
    }
  }

  void broadcast(const std::string& label,
                 std::span<const std::span<std::byte>> buffers) const override {
    const std::scoped_lock lock(mutex_);
    agree(label);
    for (const std::span<std::byte> buffer : buffers) {
      for (Int done = 0; done < std::ssize(buffer); done += kMostPerMessage) {
        const auto bytes = static_cast<int>(std::min(kMostPerMessage, std::ssize(buffer) - done));
        check(MPI_Bcast(&buffer[done], bytes, MPI_BYTE, 0, comm_));
      }
    }
  }

 private:
  /// MPI may provide less than was asked for, and a program that started it may have asked for
  /// less.
  void check_thread() const {
    if (thread_level_ >= MPI_THREAD_SERIALIZED) return;
    int is_main = 0;
    check(MPI_Is_thread_main(&is_main));
    if (is_main == 0) {
      fail<DeviceError>(
          "this MPI serves only the thread that started it. Call from that thread, or start MPI "
          "with MPI_THREAD_SERIALIZED");
    }
  }

  // MPI_Allreduce does not promise every rank the same bits. Here one rank computes each element,
  // and the others copy it.
  template <class T>
  void average(const T* from, T* to, Int count, MPI_Datatype type) const {
    std::vector<int> starts(size_);
    std::vector<int> counts(size_);
    for (Int done = 0; done < count; done += kMostPerMessage) {
      const Int total = std::min(kMostPerMessage, count - done);
      for (int i = 0; i < size_; ++i) {
        starts[i] = static_cast<int>(total * i / size_);
        counts[i] = static_cast<int>(total * (i + 1) / size_) - starts[i];
      }
      const std::span<T> share(to + done + starts[rank_], counts[rank_]);
      check(MPI_Reduce_scatter(from + done, share.data(), counts.data(), type, MPI_SUM, comm_));
      for (T& sum : share) sum /= static_cast<T>(size_);
      check(MPI_Allgatherv(MPI_IN_PLACE, 0, type, to + done, counts.data(), starts.data(), type,
                           comm_));
    }
  }

  /// Every rank's answer.
  std::vector<std::uint64_t> roll_call(std::uint64_t answer) const {
    std::vector<std::uint64_t> answers(size_);
    MPI_Request request = MPI_REQUEST_NULL;
    check(
        MPI_Iallgather(&answer, 1, MPI_UINT64_T, answers.data(), 1, MPI_UINT64_T, comm_, &request));
    // MPI_Wait spins, and a rank that is done may wait long for one that still saves or evaluates.
    for (int done = 0; answer == kLeaving && done == 0;) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      check(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
    }
    check(MPI_Wait(&request, MPI_STATUS_IGNORE));
    return answers;
  }

  /// Returns if every rank has come here with this label, and otherwise throws on all of them.
  void agree(const std::string& label) const {
    if (gone_ >= 0) fail<DeviceError>("rank {} has exited", gone_);
    check_thread();
    const std::vector<std::uint64_t> answers = roll_call(std::hash<std::string>{}(label) | 1U);
    if (const auto left = std::ranges::find(answers, kLeaving); left != answers.end()) {
      gone_ = static_cast<int>(left - answers.begin());
      fail<DeviceError>("rank {} has exited", gone_);
    }
    const auto before = std::ranges::adjacent_find(answers, std::not_equal_to{});
    if (before == answers.end()) return;
    const auto other = static_cast<int>(before - answers.begin()) + 1;
    const std::string first = text_of(0, label);
    refuse(first, text_of(other, label), other);
  }

  /// The `text` that rank `root` passes.
  std::string text_of(int root, std::string text) const {
    auto length = static_cast<int>(text.size());
    check(MPI_Bcast(&length, 1, MPI_INT, root, comm_));
    text.resize(length);
    check(MPI_Bcast(text.data(), length, MPI_CHAR, root, comm_));
    return text;
  }

  /// Waits until every rank is done, and ends the job if one still needs this one.
  void leave() const {
    const std::scoped_lock lock(mutex_);
    if (gone_ >= 0) return;
    if (std::ranges::count(roll_call(kLeaving), kLeaving) < size_) {
      std::fprintf(stderr, "faltung: rank %d has exited, but other ranks still need it\n", rank_);
      std::fflush(nullptr);
      MPI_Abort(comm_, EXIT_FAILURE);
    }
    gone_ = rank_;
  }

  MPI_Comm comm_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 0;
  int thread_level_ = MPI_THREAD_SINGLE;
  mutable std::mutex mutex_;
  /// A rank that has exited, or -1.
  mutable int gone_ = -1;
};

}  // namespace
}  // namespace faltung

const faltung::Communicator* faltung_mpi_world() {
  // Never destroyed, since MPI calls it back while the process exits.
  static const auto* const world = new faltung::World;
  return world;
}
