// Attention that never stores its scores. A task takes one panel of queries through the keys a
// block at a time, with a running softmax.
//
// The queries are in the lanes: the task computes K Q' and V' P. So the scores come out as the
// panel that the second product needs, and no maximum or sum runs across lanes.
#include "functions/attention.h"

#include "cpu/kernels.h"
#include "cpu/panels.h"
#include "cpu/simd/normalize.h"
#include "runtime/kernel_table.h"

namespace faltung::cpu {
namespace {

// A block's scores, at most 24 kB, stay in L1 from one product to the next.
constexpr Int kMostKeys = 96;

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
    // A narrower panel is a little slower, but better than an idle thread.
    while (tasks() < threads && gemm_.panel_width > gemm_.lanes) gemm_.panel_width /= 2;
    for (std::size_t i = 0; i < viewed.views.size(); ++i)
      in_.emplace_back(i == Attention::kScale ? Strided::compact({1, 1}) : viewed.views[i]);
  }

  Int tasks() const { return matrices_ * panels(); }
  std::string detail() const { return text("{} queries by {} keys", gemm_.panel_width, block_); }

  Int scratch_bytes() const {
    Scratch scratch;
    take_buffers(scratch);
    return scratch.used();
  }

  void run(const Launch& launch, Int index, Scratch scratch) const {
    const Panel panel = panel_at(gemm_, index % panels() * gemm_.panel_width, queries_);
    const Task t{take_buffers(scratch), launch, index / panels(), panel};
    start(t);
    // A narrowed panel reads as many keys as a whole one, or its bits would depend on the threads.
    const Int seen = std::min(queries_, round_up(panel.first + panel.columns, whole_panel_));
    const Int end = op_.causal ? std::min(keys_, seen) : keys_;
    for (Int first = 0; first < end; first += block_) {
      const Int keys = std::min(block_, end - first);
      score(t, first, keys);
      softmax_.step(t.scores, keys, panel.width, t.top, t.total, t.factors);
      if (first > 0) softmax_.scale_columns(t.sums, value_depth_, panel.width, t.factors);
      add_values(t, first, keys);
    }
    store(t);
  }

 private:
  struct Buffers {
    /// Matrices as wide as the panel.
    float *queries, *scores, *term, *sums;
    bool* mask;
    /// An entry for each query.
    float *top, *total, *factors;
    /// A compact copy of a block of keys or of values.
    float* block;
    /// What the GEMM needs to know of its rows.
    const float** rows;
    Int* offsets;
  };
  struct Task : Buffers {
    const Launch& launch;
    Int matrix;
    Panel panel;
  };

  Int panels() const { return ceil_div(queries_, gemm_.panel_width); }
  Int most_rows() const { return std::max(block_, value_depth_); }

  Buffers take_buffers(Scratch& scratch) const {
    const auto panel = [&](Int rows) { return scratch.take<float>(rows * gemm_.panel_width); };
    const Int terms = in_.size() > Attention::kMask ? block_ : 0;
    return {.queries = panel(depth_),
            .scores = panel(block_),
            .term = panel(terms),
            .sums = panel(value_depth_),
            .mask = scratch.take<bool>(terms * gemm_.panel_width),
            .top = panel(1),
            .total = panel(1),
            .factors = panel(1),
            .block = scratch.take<float>(block_ * std::max(depth_, value_depth_)),
            .rows = scratch.take<const float*>(most_rows()),
            .offsets = scratch.take<Int>(most_rows())};
  }

  template <class T = float>
  const T* matrix(const Task& t, std::size_t operand) const {
    return t.launch.in[operand].as<const T>() + in_[operand].starts[t.matrix];
  }

  void start(const Task& t) const {
    const Int width = t.panel.width;
    fill_panel(t.panel, matrix(t, 0), depth_, in_[0].column, in_[0].row, t.queries);
    std::fill_n(t.factors, width, *t.launch.in[Attention::kScale].as<const float>());
    softmax_.scale_columns(t.queries, depth_, width, t.factors);
    // Finite, so that keys that are all masked leave weights of 0 and not NaN.
    std::fill_n(t.top, width, std::numeric_limits<float>::lowest());
    std::fill_n(t.total, width, 0.0F);
    for (Int i = 0; i < most_rows(); ++i) t.offsets[i] = i * width;
  }

  /// Some keys' part of the mask or of a bias, laid out like the scores.
  template <class T>
  void fetch_term(const Task& t, std::size_t operand, Int first, Int keys, T* to) const {
    const Matrices& term = in_[operand];
    fill_panel(t.panel, matrix<T>(t, operand) + first * term.column, keys, term.column, term.row,
               to);
  }

  /// Copies some keys or values to where the rows of one do not evict those of another.
  void fetch_block(const Task& t, std::size_t operand, Int first, Int keys, Int depth) const {
    const Matrices& x = in_[operand];
    copy_matrix(matrix(t, operand) + first * x.row, t.block, {keys, x.row, depth},
                {depth, x.column, 1});
  }

  void score(const Task& t, Int first, Int keys) const {
    const Int width = t.panel.width;
    const bool in_place = in_[1].column == 1;
    if (!in_place) fetch_block(t, 1, first, keys, depth_);
    const float* k = in_place ? matrix(t, 1) + first * in_[1].row : t.block;
    for (Int i = 0; i < keys; ++i) t.rows[i] = k + i * (in_place ? in_[1].row : depth_);
    gemm_.gemm({.rows = keys,
                .columns = width,
                .segments = 1,
                .depth = depth_,
                .a = t.rows,
                .b = t.queries,
                .c = {t.scores, t.offsets}});
    for (std::size_t i = op_.first_bias(); i < in_.size(); ++i) {
      fetch_term(t, i, first, keys, t.term);
      add_(t.scores, t.term, nullptr, t.scores, keys * width);
    }
    if (op_.has_mask) {
      fetch_term(t, Attention::kMask, first, keys, t.mask);
      std::fill_n(t.term, keys * width, static_cast<float>(op_.fill));
      where_(t.mask, t.scores, t.term, t.scores, keys * width);
    }
    for (Int i = 0; i < keys && op_.causal; ++i)
      std::fill_n(t.scores + i * width, std::max<Int>(first + i - t.panel.first, 0), -INFINITY);
  }

  void add_values(const Task& t, Int first, Int keys) const {
    fetch_block(t, 2, first, keys, value_depth_);
    for (Int i = 0; i < value_depth_; ++i) t.rows[i] = t.block + i;
    gemm_.gemm({.rows = value_depth_,
                .columns = t.panel.width,
                .segments = 1,
                .depth = keys,
                .a = t.rows,
                .a_step = value_depth_,
                .b = t.scores,
                .c = {t.sums, t.offsets, {.addend = first > 0 ? t.sums : nullptr}}});
  }

  void store(const Task& t) const {
    using enum Attention::Zeros;
    const Int width = t.panel.width;
    for (Int j = 0; j < width; ++j) t.factors[j] = 1 / t.total[j];
    softmax_.scale_columns(t.sums, value_depth_, width, t.factors);
    for (Int j = 0; j < t.panel.columns && op_.zeros != none; ++j) {
      if (t.total[j] != 0 && (op_.zeros != if_nan || !std::isnan(t.total[j]))) continue;
      for (Int i = 0; i < value_depth_; ++i) t.sums[i * width + j] = 0;
    }
    copy_matrix(t.sums, t.launch.out.as<float>() + y_.starts[t.matrix] + t.panel.first * y_.row,
                {t.panel.columns, 1, y_.row}, {value_depth_, width, y_.column});
  }

  simd::GemmConfig<float> gemm_ = simd::gemm_config<float>();
  Int whole_panel_ = gemm_.panel_width;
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
