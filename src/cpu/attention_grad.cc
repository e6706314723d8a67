// The gradient of attention. For one panel of queries at a time, a task computes the weights again
// and uses them at once, so its memory grows with the keys and not with their square.
#include "cpu/attention_scores.h"

namespace faltung::cpu {
namespace {

// With fewer matrices than this, the queries of each are cut into groups, so that threads have
// work. Each group adds into a dk and a dv of its own.
constexpr Int kFewestTasks = 16;

class AttendBack : public AttentionScores {
 public:
  AttendBack(const Request& request, const OnViews& viewed)
      : AttentionScores(request, as<AttentionGrad>(*viewed.op)->attention, viewed,
                        viewed.views.size() - 1) {}

  Int tasks() const { return matrices_ * groups_; }
  std::string detail() const {
    return text("{} queries at a time{}", gemm_.panel_width, gemm_.precision());
  }
  Int scratch_bytes(int threads) const {
    return partials_bytes() + worker_bytes() * std::min<Int>(tasks(), threads);
  }

  void run(const Threads& threads, const Launch& launch) const {
    float* const dk = launch.out.as<float>() + matrices_ * queries_ * depth_;
    const Int each = worker_bytes();
    threads.for_each(tasks(), [&](Int task, int worker) {
      const Int group = task % groups_;
      Scratch scratch(launch.scratch.as<std::byte>() + partials_bytes() + worker * each);
      add_group(take_buffers(scratch, &launch, task / groups_), group,
                group == 0 ? dk : launch.scratch.as<float>() + (group - 1) * sums_size());
    });
    const simd::Loop add = map_loop(Scalar::add, DType::float32);
    threads.for_runs(groups_ > 1 ? sums_size() : 0, groups_, [&](Int begin, Int end) {
      for (Int i = 0; i + 1 < groups_; ++i)
        add(dk + begin, launch.scratch.as<float>() + i * sums_size() + begin, nullptr, dk + begin,
            end - begin);
    });
  }

 private:
  struct Buffers : Task {
    /// A row for each key.
    float *keys, *values, *dk, *dv;
    /// As wide as a panel of queries.
    float *weights, *by_scores, *queries, *dy, *top, *total;
    /// The queries or dy as a right operand whose terms are the queries.
    float* across;
  };

  Int padded(Int columns) const { return round_up(columns, gemm_.lanes); }
  /// The elements of all of dk and dv.
  Int sums_size() const { return matrices_ * keys_ * (depth_ + value_depth_); }
  Int partials_bytes() const { return bytes_for<float>((groups_ - 1) * sums_size()); }
  Int worker_bytes() const {
    Scratch scratch;
    take_buffers(scratch, nullptr, 0);
    return scratch.used();
  }

  Buffers take_buffers(Scratch& scratch, const Launch* launch, Int matrix) const {
    const auto by_key = [&](Int columns) { return scratch.take<float>(keys_ * columns); };
    const auto by_query = [&](Int rows) { return scratch.take<float>(rows * gemm_.panel_width); };
    const Int deepest = std::max(depth_, value_depth_);
    return {take_task(scratch, launch, matrix, std::max({deepest, keys_, gemm_.panel_width})),
            by_key(depth_),
            by_key(value_depth_),
            by_key(padded(depth_)),
            by_key(padded(value_depth_)),
            by_query(keys_),
            by_query(keys_),
            by_query(depth_),
            by_query(value_depth_),
            by_query(1),
            by_query(1),
            by_query(padded(deepest))};
  }

  void add_group(const Buffers& t, Int group, float* sums) const {
    fetch_block(t, 1, 0, keys_, depth_, t.keys);
    fetch_block(t, 2, 0, keys_, value_depth_, t.values);
    std::fill_n(t.dk, keys_ * padded(depth_), 0.0F);
    std::fill_n(t.dv, keys_ * padded(value_depth_), 0.0F);
    // Taking turns evens out causal attention, whose later queries see more keys.
    for (Int at = group * gemm_.panel_width; at < queries_; at += groups_ * gemm_.panel_width)
      add_panel(t, panel_at(gemm_, at, queries_));
    const auto store = [&](const float* from, Int depth, float* all) {
      copy_matrix(from, all + t.matrix * keys_ * depth, {keys_, padded(depth), depth},
                  {depth, 1, 1});
    };
    store(t.dk, depth_, sums);
    store(t.dv, value_depth_, sums + matrices_ * keys_ * depth_);
  }

  /// Calls f(first, keys) for each block of the keys that the panel sees.
  template <class F>
  void for_each_block(const Panel& q, const F& f) const {
    for (Int first = 0; first < keys_seen(q); first += block_)
      f(first, std::min(block_, keys_seen(q) - first));
  }

  void add_panel(const Buffers& t, const Panel& q) const {
    const Int seen = keys_seen(q);
    const Matrices& dy = in_[operands_];
    fetch_queries(t, q, t.queries);
    fill_panel(q, matrix(t, operands_), value_depth_, dy.column, dy.row, t.dy);
    gemm_.finish_panel(t.queries, t.queries, depth_, q.width);
    gemm_.finish_panel(t.dy, t.dy, value_depth_, q.width);
    for_each_block(q, [&](Int first, Int keys) {
      score(t, q, t.queries, first, {t.keys + first * depth_, keys, depth_, depth_, 1},
            t.weights + first * q.width);
      multiply(t, {t.values + first * value_depth_, keys, value_depth_, value_depth_, 1}, t.dy,
               q.width, t.by_scores + first * q.width, false);
    });
    std::fill_n(t.top, q.width, std::numeric_limits<float>::lowest());
    std::fill_n(t.total, q.width, 0.0F);
    softmax_.step(t.weights, seen, q.width, t.top, t.total, t.factors);
    normalize(t, q, t.total, seen, t.weights);
    softmax_.gradient(t.weights, t.by_scores, seen, q.width);
    for_each_block(q, [&](Int first, Int keys) {
      apply_mask(t, q, first, keys, 0, t.by_scores + first * q.width);
    });
    // Both dq and dk carry the scale.
    std::fill_n(t.factors, q.width, *t.launch->in[Attention::kScale].as<const float>());
    softmax_.scale_columns(t.by_scores, seen, q.width, t.factors);

    add_over_queries(t, q, t.weights, operands_, value_depth_, t.dv);
    add_over_queries(t, q, t.by_scores, 0, depth_, t.dk);
    gemm_.finish_panel(t.by_scores, t.by_scores, seen, q.width);
    multiply(t, {t.keys, depth_, 1, seen, depth_}, t.by_scores, q.width, t.queries, false);
    copy_matrix(t.queries, t.launch->out.as<float>() + (t.matrix * queries_ + q.first) * depth_,
                {q.columns, 1, depth_}, {depth_, q.width, 1});
  }

  /// sums += weights x, where x is the panel's rows of an operand.
  void add_over_queries(const Buffers& t, const Panel& q, const float* weights, std::size_t operand,
                        Int depth, float* sums) const {
    const Matrices& x = in_[operand];
    for (Int first = 0; first < depth; first += gemm_.panel_width) {
      const Panel panel = panel_at(gemm_, first, depth);
      float* to = t.across + first * gemm_.packed_depth(q.columns);
      fill_panel(panel, matrix(t, operand) + q.first * x.row, q.columns, x.row, x.column, to);
      gemm_.finish_panel(to, to, q.columns, panel.width);
    }
    for_each_block(q, [&](Int first, Int keys) {
      multiply(t, {weights + first * q.width, keys, q.width, q.columns, 1}, t.across, padded(depth),
               sums + first * padded(depth), true);
    });
  }

  Int groups_ = std::min(ceil_div(kFewestTasks, matrices_), ceil_div(queries_, gemm_.panel_width));
};

}  // namespace

Kernel attention_grad_kernel(const Request& request) {
  const auto attend = std::make_shared<const AttendBack>(request, OnViews::of(request.node));
  return {
      .run = [=, threads = request.threads](const Launch& launch) { attend->run(threads, launch); },
      .detail = attend->detail(),
      .scratch_bytes = attend->scratch_bytes(request.threads.count()),
      .factors = attend->factors()};
}

}  // namespace faltung::cpu
