// Sums down the columns of (outer, length, inner) arrays, such as a norm's statistics and a bias's
// gradient. Each task adds some rows into partial sums of its own, and those are joined in float64.
// So the result depends on the tasks, but not on the threads that ran them.
#pragma once

#include "cpu/simd/normalize.h"
#include "cpu/vector_program.h"

namespace faltung::cpu {

class ColumnSums {
 public:
  /// The node is a Moments or suits_column_sums. No task's rows lie further apart than `span`.
  ColumnSums(const Node& node, Int tasks, Int span);

  Int scratch_bytes() const { return tasks_ * slots_ * slot_bytes_; }

  /// One task's partial sums.
  class Task {
   public:
    /// The rows come in ascending order.
    void add(Run rows);

   private:
    friend class ColumnSums;
    Task(const ColumnSums& sums, std::span<const Address> in, Address slot, Run columns)
        : sums_(sums), in_(in), slot_(slot), columns_(columns) {}

    const ColumnSums& sums_;
    std::span<const Address> in_;
    Address slot_;
    Run columns_;
  };
  /// Every task must be started before `join`.
  Task start(Int task, std::span<const Address> in, Address scratch, Run columns) const;
  void join(const Threads& threads, Address scratch, float* y) const;

 protected:
  Int elements() const { return n_.outer * n_.length * n_.inner; }

 private:
  void join_columns(Address scratch, float* y, Int first, Int end) const;

  AroundAxis n_;
  /// None for a Moments.
  std::optional<VectorProgram> program_;
  simd::NormKernels norm_ = simd::norm_kernels();
  Int results_ = 2;
  /// A task has a slot for each outer position that it may touch.
  Int tasks_, slots_, slot_bytes_;
};

inline bool has_reduction(const Request& request) {
  return request.whole != nullptr && as<FusedLayer>(*request.whole)->reduction;
}

/// The reduction of a FusedLayer. Its partial sums start the launch's scratch.
class LayerReduction : public ColumnSums {
 public:
  LayerReduction(const Node& whole, Int tasks, Int span);

  std::vector<Address> operands(const Launch& launch) const;
  /// Appends the sums to the layer's result.
  void finish(const Threads& threads, const Launch& launch) const;

 private:
  FusedLayer op_;
};

}  // namespace faltung::cpu
