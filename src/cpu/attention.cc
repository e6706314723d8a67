// Attention that never stores its scores. A task takes a few panels of queries through the keys a
// block at a time, with a running softmax.
//
// The queries are in the lanes: the task computes K Q' and V' P. So the scores come out as the
// panel that the second product needs, and no maximum or sum runs across lanes.
#include "functions/attention.h"

#include "cpu/cost_model.h"
#include "cpu/kernels.h"
#include "cpu/panels.h"
#include "cpu/simd/normalize.h"
#include "runtime/kernel_table.h"

namespace faltung::cpu {
namespace {

// A block's scores, at most 24 kB, stay in L1 from one product to the next.
constexpr Int kMostKeys = 96;
// This many queries pay for bringing a block of keys and values into the cache.
constexpr Int kQueriesPerTask = 64;
// It bounds the array of a task's panels.
constexpr Int kMostPanels = 8;

/// The matrices of an operand or of the result.
struct Matrices {
  Starts starts;
  Int row, column;

  explicit Matrices(const Strided& view)
      : starts(view, 2), row(view.strides.end()[-2]), column(view.strides.back()) {}
};

class Attend {
 public:
  Attend(const OnViews& viewed, const Extents& stored, int threads)
      : op_(*as<Attention>(*viewed.op)),
        queries_(viewed.shapes[0].end()[-2]),
        keys_(viewed.shapes[1].end()[-2]),
        depth_(viewed.shapes[0].back()),
        value_depth_(viewed.shapes[2].back()),
        block_(round_up(ceil_div(keys_, ceil_div(keys_, kMostKeys)), gemm_.tile_rows)),
        matrices_(product(stored) / (queries_ * value_depth_)),
        y_(viewed.result(stored)) {
    // A smaller task is a little slower, but better than an idle thread.
    while (tasks() < cost::kTasksPerThread * threads && together_ > 1) together_ /= 2;
    while (tasks() < threads && gemm_.panel_width > gemm_.lanes) gemm_.panel_width /= 2;
    for (std::size_t i = 0; i < viewed.views.size(); ++i)
      in_.emplace_back(i == Attention::kScale ? Strided::compact({1, 1}) : viewed.views[i]);
  }

  Int tasks() const { return matrices_ * groups(); }
  std::string detail() const {
    return text("{} queries by {} keys", together_ * gemm_.panel_width, block_);
  }

  Int scratch_bytes() const {
    Scratch scratch;
    take_shared(scratch);
    for (Int i = 0; i < together_; ++i) take_queries(scratch, {});
    return scratch.used();
  }

  void run(const Launch& launch, Int index, Scratch scratch) const {
    const Task t{take_shared(scratch), launch, index / groups()};
    const Int first_panel = index % groups() * together_;
    std::array<Queries, kMostPanels> storage;
    const auto group = std::span(storage).first(std::min(together_, panels() - first_panel));
    for (Int at = first_panel * gemm_.panel_width; Queries & q : group) {
      q = take_queries(scratch, panel_at(gemm_, at, queries_));
      start(t, q);
      at += gemm_.panel_width;
    }
    const Int end = keys_seen(group.back());
    for (Int first = 0; first < end; first += block_) {
      const Int fetched = std::min(block_, end - first);
      if (!keys_in_place()) fetch_block(t, 1, first, fetched, depth_, t.keys);
      fetch_block(t, 2, first, fetched, value_depth_, t.values);
      for (const Queries& q : group) {
        const Int keys = std::min(block_, keys_seen(q) - first);
        if (keys > 0) attend(t, q, first, keys);
      }
    }
    for (const Queries& q : group) store(t, q);
  }

 private:
  /// What a task's panels use in turn.
  struct Shared {
    /// Matrices as wide as a panel.
    float *scores, *term;
    bool* mask;
    /// An entry for each query of a panel.
    float* factors;
    /// Compact copies of a block.
    float *keys, *values;
    /// What the GEMM needs to know of its rows.
    const float** rows;
    Int* offsets;
  };
  struct Task : Shared {
    const Launch& launch;
    Int matrix;
  };
  /// One panel of queries, and its running softmax.
  struct Queries : Panel {
    /// Matrices as wide as the panel.
    float *scaled, *sums;
    /// An entry for each query.
    float *top, *total;
  };

  Int panels() const { return ceil_div(queries_, gemm_.panel_width); }
  Int groups() const { return ceil_div(panels(), together_); }
  bool keys_in_place() const { return in_[1].column == 1; }

  /// A narrowed panel reads as many keys as a whole one, or its bits would depend on the threads.
  Int keys_seen(const Panel& panel) const {
    if (!op_.causal) return keys_;
    return std::min({keys_, queries_, round_up(panel.first + panel.columns, whole_panel_)});
  }

  Shared take_shared(Scratch& scratch) const {
    const Int width = gemm_.panel_width;
    const Int terms = in_.size() > Attention::kMask ? block_ : 0;
    const Int most_rows = std::max(block_, value_depth_);
    return {.scores = scratch.take<float>(block_ * width),
            .term = scratch.take<float>(terms * width),
            .mask = scratch.take<bool>(terms * width),
            .factors = scratch.take<float>(width),
            .keys = scratch.take<float>(keys_in_place() ? 0 : block_ * depth_),
            .values = scratch.take<float>(block_ * value_depth_),
            .rows = scratch.take<const float*>(most_rows),
            .offsets = scratch.take<Int>(most_rows)};
  }

  Queries take_queries(Scratch& scratch, const Panel& panel) const {
    const auto take = [&](Int rows) { return scratch.take<float>(rows * gemm_.panel_width); };
    return {panel, take(depth_), take(value_depth_), take(1), take(1)};
  }

  template <class T = float>
  const T* matrix(const Task& t, std::size_t operand) const {
    return t.launch.in[operand].as<const T>() + in_[operand].starts[t.matrix];
  }

  void start(const Task& t, const Queries& q) const {
    fill_panel(q, matrix(t, 0), depth_, in_[0].column, in_[0].row, q.scaled);
    std::fill_n(t.factors, q.width, *t.launch.in[Attention::kScale].as<const float>());
    softmax_.scale_columns(q.scaled, depth_, q.width, t.factors);
    // Finite, so that keys that are all masked leave weights of 0 and not NaN.
    std::fill_n(q.top, q.width, std::numeric_limits<float>::lowest());
    std::fill_n(q.total, q.width, 0.0F);
  }

  /// Some keys' part of the mask or of a bias, laid out like the scores.
  template <class T>
  void fetch_term(const Task& t, const Panel& panel, std::size_t operand, Int first, Int keys,
                  T* to) const {
    const Matrices& term = in_[operand];
    fill_panel(panel, matrix<T>(t, operand) + first * term.column, keys, term.column, term.row, to);
  }

  /// Copies some keys or values to where the rows of one do not evict those of another.
  void fetch_block(const Task& t, std::size_t operand, Int first, Int keys, Int depth,
                   float* to) const {
    const Matrices& x = in_[operand];
    copy_matrix(matrix(t, operand) + first * x.row, to, {keys, x.row, depth}, {depth, x.column, 1});
  }

  void attend(const Task& t, const Queries& q, Int first, Int keys) const {
    for (Int i = 0; i < std::max(keys, value_depth_); ++i) t.offsets[i] = i * q.width;
    score(t, q, first, keys);
    softmax_.step(t.scores, keys, q.width, q.top, q.total, t.factors);
    if (first > 0) softmax_.scale_columns(q.sums, value_depth_, q.width, t.factors);
    add_values(t, q, first, keys);
  }

  void score(const Task& t, const Queries& q, Int first, Int keys) const {
    const float* k = keys_in_place() ? matrix(t, 1) + first * in_[1].row : t.keys;
    const Int pitch = keys_in_place() ? in_[1].row : depth_;
    for (Int i = 0; i < keys; ++i) t.rows[i] = k + i * pitch;
    gemm_.gemm({.rows = keys,
                .columns = q.width,
                .segments = 1,
                .depth = depth_,
                .a = t.rows,
                .b = q.scaled,
                .c = {t.scores, t.offsets}});
    for (std::size_t i = op_.first_bias(); i < in_.size(); ++i) {
      fetch_term(t, q, i, first, keys, t.term);
      add_(t.scores, t.term, nullptr, t.scores, keys * q.width);
    }
    if (op_.has_mask) {
      fetch_term(t, q, Attention::kMask, first, keys, t.mask);
      std::fill_n(t.term, keys * q.width, static_cast<float>(op_.fill));
      where_(t.mask, t.scores, t.term, t.scores, keys * q.width);
    }
    for (Int i = 0; i < keys && op_.causal; ++i)
      std::fill_n(t.scores + i * q.width, std::max<Int>(first + i - q.first, 0), -INFINITY);
  }

  void add_values(const Task& t, const Queries& q, Int first, Int keys) const {
    for (Int i = 0; i < value_depth_; ++i) t.rows[i] = t.values + i;
    gemm_.gemm({.rows = value_depth_,
                .columns = q.width,
                .segments = 1,
                .depth = keys,
                .a = t.rows,
                .a_step = value_depth_,
                .b = t.scores,
                .c = {q.sums, t.offsets, {.addend = first > 0 ? q.sums : nullptr}}});
  }

  void store(const Task& t, const Queries& q) const {
    using enum Attention::Zeros;
    for (Int j = 0; j < q.width; ++j) t.factors[j] = 1 / q.total[j];
    softmax_.scale_columns(q.sums, value_depth_, q.width, t.factors);
    for (Int j = 0; j < q.columns && op_.zeros != none; ++j) {
      if (q.total[j] != 0 && (op_.zeros != if_nan || !std::isnan(q.total[j]))) continue;
      for (Int i = 0; i < value_depth_; ++i) q.sums[i * q.width + j] = 0;
    }
    copy_matrix(q.sums, t.launch.out.as<float>() + y_.starts[t.matrix] + q.first * y_.row,
                {q.columns, 1, y_.row}, {value_depth_, q.width, y_.column});
  }

  simd::GemmConfig<float> gemm_ = simd::gemm_config<float>();
  Int whole_panel_ = gemm_.panel_width;
  /// The panels of one task.
  Int together_ = std::clamp<Int>(kQueriesPerTask / whole_panel_, 1, kMostPanels);
  simd::SoftmaxKernels softmax_ = simd::softmax_kernels();
  simd::Loop add_ = map_loop(Scalar::add, DType::float32);
  simd::Loop where_ = simd::where_loop(sizeof(float));
  Attention op_;
  Int queries_, keys_, depth_, value_depth_, block_, matrices_;
  std::vector<Matrices> in_;
  Matrices y_;
};

}  // namespace

bool suits_attention(const Node& node) {
  return is_one_of<Attention>(node) && node.type.dtype == DType::float32 &&
         std::ranges::none_of(node.inputs, is_empty);
}

Kernel attention_kernel(const Request& request) {
  const auto attend = std::make_shared<const Attend>(OnViews::of(request.node), request.shape(),
                                                     request.threads.count());
  const Threads& threads = request.threads;
  const Int each = attend->scratch_bytes();
  return {.run =
              [=](const Launch& launch) {
                threads.for_each(attend->tasks(), [&](Int task, int worker) {
                  attend->run(launch, task,
                              Scratch(launch.scratch.as<std::byte>() + worker * each));
                });
              },
          .detail = attend->detail(),
          .scratch_bytes = each * std::min<Int>(attend->tasks(), threads.count())};
}

}  // namespace faltung::cpu
