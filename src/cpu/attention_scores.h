// What attention and its gradient share: where the operands lie, and how the scores of one panel of
// queries are computed. The queries are in the lanes, so no maximum or sum runs across lanes.
#pragma once

#include "cpu/multiplier.h"
#include "cpu/panels.h"
#include "cpu/simd/normalize.h"
#include "functions/attention.h"

namespace faltung::cpu {

class AttentionScores {
 protected:
  /// The matrices of an operand or of the result.
  struct Matrices {
    Starts starts;
    Int row, column;

    explicit Matrices(const Strided& view)
        : starts(view, 2), row(view.strides.end()[-2]), column(view.strides.back()) {}
  };

  /// One task's matrix, and the buffers that its panels use in turn.
  struct Task {
    const Launch* launch;
    Int matrix;
    /// A block of keys by a panel of queries.
    float* term;
    bool* mask;
    /// An entry for each query of a panel.
    float* factors;
    /// What the GEMM needs to know of its rows.
    const float** rows;
    Int* offsets;
    Scratch rounding;
  };

  AttentionScores(const Request& request, const Attention& op, const OnViews& viewed,
                  std::size_t operands);

  /// No product of the task has more than `terms` terms.
  Task take_task(Scratch& scratch, const Launch* launch, Int matrix, Int terms) const;

  template <class T = float>
  const T* matrix(const Task& t, std::size_t operand) const {
    return t.launch->in[operand].as<const T>() + in_[operand].starts[t.matrix];
  }
  /// Copies some keys or values to where the rows of one do not evict those of another.
  void fetch_block(const Task& t, std::size_t operand, Int first, Int keys, Int depth,
                   float* to) const;
  /// The panel of the scaled queries, with plain rows.
  void fetch_queries(const Task& t, const Panel& q, float* to) const;

  /// A matrix whose element (i, k) is data[i * pitch + k * step].
  struct Left {
    const float* data;
    Int rows, pitch, depth, step;
  };
  /// c = a b or c += a b, where b is packed and c is compact.
  void multiply(const Task& t, const Left& a, const float* b, Int columns, float* c,
                bool adds) const;

  /// The scores of one block of keys, which starts at key `first`, with the biases and masks.
  void score(const Task& t, const Panel& q, const float* queries, Int first, const Left& keys,
             float* scores) const;
  /// Puts `fill` in the place of the scores that the mask leaves out.
  void apply_mask(const Task& t, const Panel& q, Int first, Int keys, float fill,
                  float* scores) const;
  /// Divides each column by its softmax's total, or clears it if the operation says so.
  void normalize(const Task& t, const Panel& q, const float* totals, Int rows, float* x) const;
  /// A narrowed panel reads as many keys as a whole one, or its bits would depend on the threads.
  Int keys_seen(const Panel& panel) const;

 public:
  Factors factors() const { return gemm_.rounds() ? Factors::bfloat16 : Factors::exact; }

 protected:
  Attention op_;
  std::size_t operands_;
  Int queries_, keys_, depth_, value_depth_, matrices_;
  Multiplier<float> gemm_;
  Int whole_panel_ = gemm_.panel_width;
  /// The keys whose scores are computed at a time.
  Int block_;
  simd::SoftmaxKernels softmax_ = simd::softmax_kernels();
  std::vector<Matrices> in_;

 private:
  template <class T>
  void fetch_term(const Task& t, const Panel& q, std::size_t operand, Int first, Int keys,
                  T* to) const;

  simd::Loop add_ = map_loop(Scalar::add, DType::float32);
  simd::Loop where_ = simd::where_loop(sizeof(float));
};

}  // namespace faltung::cpu
