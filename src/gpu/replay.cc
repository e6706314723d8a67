#include "gpu/replay.h"

#include "gpu/on_queue.h"

namespace faltung::gpu {
namespace {

// A training loop alternates between two sets of buffers, and so may its arguments and results.
constexpr std::size_t kMostCalls = 8;
// Another library that waits for the whole GPU spoils one recording. So many in a row are no
// accident.
constexpr int kMostSpoiled = 8;

class Recorder final : public Replay {
 public:
  explicit Recorder(Context& context) : context_(context) {}

  void execute(std::vector<Address> buffers, const std::function<void()>& launches) override {
    context_.execute([&] {
      const auto seen = std::ranges::find(calls_, buffers, &Call::buffers);
      if (seen == calls_.end()) {
        // This builds and allocates what a recording cannot, and most buffers never come again.
        launches();
        if (calls_.size() == kMostCalls) calls_.pop_back();
        calls_.insert(calls_.begin(), {std::move(buffers), nullptr});
        return;
      }
      std::rotate(calls_.begin(), seen, seen + 1);
      std::shared_ptr<Recording>& recording = calls_.front().recording;
      if (!recording) recording = record(launches);
      recording ? recording->launch() : launches();
    });
  }

 private:
  struct Call {
    std::vector<Address> buffers;
    std::shared_ptr<Recording> recording;
  };

  /// Null if it was spoiled, in which case nothing has run.
  std::shared_ptr<Recording> record(const std::function<void()>& launches) {
    try {
      auto recording = on_queue(context_, context_.driver().record(launches));
      spoiled_ = 0;
      return recording;
    } catch (const DeviceError&) {
      if (++spoiled_ > kMostSpoiled) throw;
      return nullptr;
    }
  }

  Context& context_;
  int spoiled_ = 0;
  /// The most recent first. They belong to whoever has the queue.
  std::vector<Call> calls_;
};

}  // namespace

std::unique_ptr<Replay> replay_on(Context& context) {
  return context.driver().records() ? std::make_unique<Recorder>(context) : nullptr;
}

}  // namespace faltung::gpu
