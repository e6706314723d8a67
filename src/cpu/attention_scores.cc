#include "cpu/attention_scores.h"

#include "runtime/kernel_table.h"

namespace faltung::cpu {
namespace {

// A block's scores, at most 24 kB, stay in L1 from one product to the next.
constexpr Int kMostKeys = 96;

}  // namespace

bool suits_attention(const Node& node) {
  return is_one_of<Attention, AttentionGrad>(node) && node.type.dtype == DType::float32 &&
         std::ranges::none_of(node.inputs, is_empty);
}

AttentionScores::AttentionScores(const Request& request, const Attention& op, const OnViews& viewed,
                                 std::size_t operands)
    : op_(op),
      operands_(operands),
      queries_(viewed.shapes[0].end()[-2]),
      keys_(viewed.shapes[1].end()[-2]),
      depth_(viewed.shapes[0].back()),
      value_depth_(viewed.shapes[2].back()),
      matrices_(product(viewed.shapes[0]) / (queries_ * depth_)),
      gemm_(if_faster(bfloat16_config(request),
                      std::min(queries_, simd::gemm_config<float>().panel_width), depth_)),
      block_(round_up(ceil_div(keys_, ceil_div(keys_, kMostKeys)), gemm_.tile_rows)) {
  for (std::size_t i = 0; i < viewed.views.size(); ++i)
    in_.emplace_back(i == Attention::kScale ? Strided::compact({1, 1}) : viewed.views[i]);
}

AttentionScores::Task AttentionScores::take_task(Scratch& scratch, const Launch* launch, Int matrix,
                                                 Int terms) const {
  const Int scores = operands_ > Attention::kMask ? block_ * gemm_.panel_width : 0;
  const Int most_rows = std::max({block_, depth_, value_depth_});
  return {.launch = launch,
          .matrix = matrix,
          .term = scratch.take<float>(scores),
          .mask = scratch.take<bool>(scores),
          .factors = scratch.take<float>(gemm_.panel_width),
          .rows = scratch.take<const float*>(most_rows),
          .offsets = scratch.take<Int>(most_rows),
          .rounding = Scratch(scratch.take<std::byte>(gemm_.scratch_bytes(most_rows, terms)))};
}

void AttentionScores::fetch_block(const Task& t, std::size_t operand, Int first, Int keys,
                                  Int depth, float* to) const {
  const Matrices& x = in_[operand];
  copy_matrix(matrix(t, operand) + first * x.row, to, {keys, x.row, depth}, {depth, x.column, 1});
}

void AttentionScores::fetch_queries(const Task& t, const Panel& q, float* to) const {
  fill_panel(q, matrix(t, 0), depth_, in_[0].column, in_[0].row, to);
  std::fill_n(t.factors, q.width, *t.launch->in[Attention::kScale].as<const float>());
  softmax_.scale_columns(to, depth_, q.width, t.factors);
}

void AttentionScores::multiply(const Task& t, const Left& a, const float* b, Int columns, float* c,
                               bool adds) const {
  for (Int i = 0; i < a.rows; ++i) {
    t.rows[i] = a.data + i * a.pitch;
    t.offsets[i] = i * columns;
  }
  gemm_.multiply({.rows = a.rows,
                  .columns = columns,
                  .segments = 1,
                  .depth = a.depth,
                  .a = t.rows,
                  .a_step = a.step,
                  .b = b,
                  .c = {c, t.offsets, {.addend = adds ? c : nullptr}}},
                 t.rounding);
}

template <class T>
void AttentionScores::fetch_term(const Task& t, const Panel& q, std::size_t operand, Int first,
                                 Int keys, T* to) const {
  const Matrices& term = in_[operand];
  fill_panel(q, matrix<T>(t, operand) + first * term.column, keys, term.column, term.row, to);
}

void AttentionScores::score(const Task& t, const Panel& q, const float* queries, Int first,
                            const Left& keys, float* scores) const {
  multiply(t, keys, queries, q.width, scores, false);
  for (std::size_t i = op_.first_bias(); i < operands_; ++i) {
    fetch_term(t, q, i, first, keys.rows, t.term);
    add_(scores, t.term, nullptr, scores, keys.rows * q.width);
  }
  apply_mask(t, q, first, keys.rows, static_cast<float>(op_.fill), scores);
  for (Int i = 0; i < keys.rows && op_.causal; ++i)
    std::fill_n(scores + i * q.width, std::clamp<Int>(first + i - q.first, 0, q.width), -INFINITY);
}

void AttentionScores::apply_mask(const Task& t, const Panel& q, Int first, Int keys, float fill,
                                 float* scores) const {
  if (!op_.has_mask) return;
  fetch_term(t, q, Attention::kMask, first, keys, t.mask);
  std::fill_n(t.term, keys * q.width, fill);
  where_(t.mask, scores, t.term, scores, keys * q.width);
}

void AttentionScores::normalize(const Task& t, const Panel& q, const float* totals, Int rows,
                                float* x) const {
  using enum Attention::Zeros;
  for (Int j = 0; j < q.width; ++j) t.factors[j] = 1 / totals[j];
  softmax_.scale_columns(x, rows, q.width, t.factors);
  for (Int j = 0; j < q.columns && op_.zeros != none; ++j) {
    if (totals[j] != 0 && (op_.zeros != if_nan || !std::isnan(totals[j]))) continue;
    for (Int i = 0; i < rows; ++i) x[i * q.width + j] = 0;
  }
}

Int AttentionScores::keys_seen(const Panel& panel) const {
  if (!op_.causal) return keys_;
  return std::min({keys_, queries_, round_up(panel.first + panel.columns, whole_panel_)});
}

}  // namespace faltung::cpu
