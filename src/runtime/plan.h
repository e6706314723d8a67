// A graph compiled for a device.
#pragma once

#include "passes/rewrite.h"
#include "runtime/schedule.h"

namespace faltung {

/// Arenas that are not in use. The plans of one function share them, and calls that run at the
/// same time each take their own.
class ArenaPool {
 public:
  /// An arena's segments.
  using Arena = std::vector<Tensor>;
  /// An Error unless there is room for it and for the `result_bytes` of its call together.
  Arena take(const Device& device, const Extents& bytes, Int result_bytes);
  void give_back(Arena arena);
  /// Frees those that are much larger than any plan still needs.
  void shrink_to(Int needed);
  Int bytes();

 private:
  Cache<std::vector<Arena>> idle_;
};

class Plan final : public Executable {
 public:
  /// Stands between a plan and each of its tasks. It must call `launch` to run the task.
  using Watcher = std::function<void(const Schedule::Task& task, const Launch& memory,
                                     const std::function<void()>& launch)>;

  /// `graph` has been through the passes, which `trace` recorded. For `frugal`, see `schedule`.
  Plan(Graph graph, DevicePtr device, Math math, std::shared_ptr<ArenaPool> arenas,
       const Trace& trace, bool frugal = true,
       std::shared_ptr<WeightLists> lists = std::make_shared<WeightLists>());
  ~Plan() override { lists_->forget(this); }
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  /// The plan that computes a Derived node's source.
  static Plan of_fixed(const Expr& source, const DevicePtr& device, Math math);

  std::vector<Tensor> run(std::span<const Tensor> arguments,
                          std::vector<double>* seconds) const override;
  std::vector<Tensor> run_and_update(std::span<const Tensor> arguments) const override;
  std::vector<Tensor> run_watched(std::span<const Tensor> arguments, const Watcher& watcher) const;
  std::vector<Step> steps() const override;
  std::map<std::string, int> rewrites() const override { return rewrites_; }
  Memory memory() const override;
  Footprint footprint() const override;

 private:
  WeightList current_weights() const;
  struct Buffers;
  /// The buffers of a call, without memory for its results.
  Buffers begin(std::span<const Tensor> arguments) const;
  /// Gives memory to the results from `first` on that have none.
  void allocate_results(Buffers& buffers, std::size_t first) const;
  void execute(const Buffers& buffers, std::span<const Schedule::Task> all,
               const Watcher& watcher) const;
  std::vector<Tensor> outputs_of(const Buffers& buffers) const;

  Graph graph_;
  DevicePtr device_;
  std::shared_ptr<ArenaPool> arenas_;
  std::map<std::string, int> rewrites_;
  std::map<std::string, std::string> notes_;
  Schedule schedule_;
  /// Null unless the device can repeat these tasks.
  std::unique_ptr<Replay> replay_;
  std::vector<Extents> result_shapes_, output_shapes_;
  Int result_bytes_ = 0;
  /// Those that any weight depends on.
  std::vector<std::shared_ptr<Variable>> variables_;

  std::shared_ptr<WeightLists> lists_;
  mutable Cache<Versioned<WeightList::weak_type>> weights_;
  /// How many tasks a device with a queue is given at once, if the call may be interrupted.
  mutable std::atomic<Int> piece_ = 1;
};

/// The graph after every pass for this device.
Graph optimized(Graph graph, const Device& device, Math math, Trace& trace,
                std::span<const Rule> extra = {});
/// Its two halves, as in passes/passes.h.
Graph with_layers_optimized(Graph graph, const Device& device, Math math, Trace& trace,
                            std::span<const Rule> extra = {});
Graph with_kernels_fused(Graph graph, const Device& device, Math math, Trace& trace);

}  // namespace faltung
