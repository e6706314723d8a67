// Attention that never stores its scores. A task takes a few panels of queries through the keys a
// block at a time, with a running softmax.
//
// It computes K Q' and V' P, so the scores come out as the panel that the second product needs.
#include "cpu/attention_scores.h"

namespace faltung::cpu {
namespace {

// This many queries pay for bringing a block of keys and values into the cache.
constexpr Int kQueriesPerTask = 64;
// It bounds the array of a task's panels.
constexpr Int kMostPanels = 8;

class Attend : public AttentionScores {
 public:
  Attend(const Request& request, const OnViews& viewed)
      : AttentionScores(request, *as<Attention>(*viewed.op), viewed, viewed.views.size()),
        y_(viewed.result(request.shape())) {
    // A smaller task is a little slower, but better than an idle thread.
    const int threads = request.threads.count();
    while (tasks() < cost::kTasksPerThread * threads && together_ > 1) together_ /= 2;
    while (tasks() < threads && gemm_.panel_width > gemm_.lanes) gemm_.panel_width /= 2;
  }

  Int tasks() const { return matrices_ * groups(); }
  std::string detail() const {
    return text("{} queries by {} keys{}", together_ * gemm_.panel_width, block_,
                gemm_.precision());
  }

  Int scratch_bytes() const {
    Scratch scratch;
    take_shared(scratch, nullptr, 0);
    for (Int i = 0; i < together_; ++i) take_queries(scratch, {});
    return scratch.used();
  }

  void run(const Launch& launch, Int index, Scratch scratch) const {
    const Shared t = take_shared(scratch, &launch, index / groups());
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
    for (const Queries& q : group) {
      normalize(t, q, q.total, value_depth_, q.sums);
      copy_matrix(q.sums, launch.out.as<float>() + y_.starts[t.matrix] + q.first * y_.row,
                  {q.columns, 1, y_.row}, {value_depth_, q.width, y_.column});
    }
  }

 private:
  struct Shared : Task {
    /// One block's, the last two as compact copies.
    float *scores, *keys, *values;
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

  Shared take_shared(Scratch& scratch, const Launch* launch, Int matrix) const {
    return {take_task(scratch, launch, matrix, std::max(depth_, block_)),
            scratch.take<float>(block_ * gemm_.panel_width),
            scratch.take<float>(keys_in_place() ? 0 : block_ * depth_),
            scratch.take<float>(block_ * value_depth_)};
  }

  Queries take_queries(Scratch& scratch, const Panel& panel) const {
    const auto take = [&](Int rows) { return scratch.take<float>(rows * gemm_.panel_width); };
    return {panel, take(depth_), take(value_depth_), take(1), take(1)};
  }

  void start(const Task& t, const Queries& q) const {
    fetch_queries(t, q, q.scaled);
    gemm_.finish_panel(q.scaled, q.scaled, depth_, q.width);
    // Finite, so that keys that are all masked leave weights of 0 and not NaN.
    std::fill_n(q.top, q.width, std::numeric_limits<float>::lowest());
    std::fill_n(q.total, q.width, 0.0F);
  }

  void attend(const Shared& t, const Queries& q, Int first, Int keys) const {
    const float* k = keys_in_place() ? matrix(t, 1) + first * in_[1].row : t.keys;
    score(t, q, q.scaled, first, {k, keys, keys_in_place() ? in_[1].row : depth_, depth_, 1},
          t.scores);
    softmax_.step(t.scores, keys, q.width, q.top, q.total, t.factors);
    if (first > 0) softmax_.scale_columns(q.sums, value_depth_, q.width, t.factors);
    gemm_.finish_panel(t.scores, t.scores, keys, q.width);
    multiply(t, {t.values, value_depth_, 1, keys, value_depth_}, t.scores, q.width, q.sums,
             first > 0);
  }

  Matrices y_;
  /// The panels of one task.
  Int together_ = std::clamp<Int>(kQueriesPerTask / whole_panel_, 1, kMostPanels);
};

}  // namespace

Kernel attention_kernel(const Request& request) {
  const auto attend = std::make_shared<const Attend>(request, OnViews::of(request.node));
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
          .scratch_bytes = each * std::min<Int>(attend->tasks(), threads.count()),
          .factors = attend->factors()};
}

}  // namespace faltung::cpu
