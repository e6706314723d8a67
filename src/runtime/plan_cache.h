// The plans that a function keeps. No lock that other calls need is held while one is compiled.
#pragma once

#include <unordered_map>

#include "runtime/executable.h"
#include "runtime/mutex.h"
#include "runtime/stages.h"

namespace faltung {

struct Stage;

/// A function at one set of argument shapes, or one stage of it.
struct Specialization {
  using History = Cache<std::shared_ptr<const std::vector<Stage>>>;

  Graph graph;
  std::shared_ptr<const Executable> executable{};
  /// Instead of the outputs and the executable, if the graph depends on data.
  Continuation rest{};
  /// The stages of the last call that the builder made; null if there was none.
  std::shared_ptr<History> history = std::make_shared<History>();
  bool is_stage = false;
  Footprint footprint{};
  /// When it was last used. Read and write it atomically.
  mutable Int used = 0;

  /// Adds its own, and those of the last stages.
  void add_graphs(std::vector<Graph>& graphs) const;
};
using PlanPtr = std::shared_ptr<const Specialization>;

class PlanCache {
 public:
  /// The plan for this key, and whether this call compiled it. If another thread is compiling the
  /// same one, it waits for that.
  std::pair<PlanPtr, bool> get(const std::string& key,
                               const std::function<Specialization()>& compile);
  /// Notes that a plan was used without `get`.
  void touch(const Specialization& plan);

  /// After a call has compiled, drops the least recently used plans that are over the limit. It
  /// spares those of that call.
  void trim(std::span<const PlanPtr> in_use, std::optional<Int> limit);

  /// The most recently used first.
  std::vector<PlanPtr> plans();
  /// What they hold together.
  Int bytes();

 private:
  struct Entry {
    Mutex compiling;
    /// Null until it is compiled.
    PlanPtr plan;
  };
  struct Contents {
    std::unordered_map<std::string, std::shared_ptr<Entry>> entries;
    FootprintSum held;
    /// What small plans count for beyond their bytes.
    Int surcharge = 0;
    /// The most that the plans of one call have counted for.
    Int largest_call = 0;
  };

  Cache<Contents> contents_;
  std::atomic<Int> clock_ = 0;
};

}  // namespace faltung
