#include "gpu/kernels/matrices.h"

#include "gpu/kernels/reduce.h"

namespace faltung::gpu {
namespace {

/// Declares the line's sizes, and returns the offset of the index in `variable`.
std::string offset_in(Source& k, const Line& line, std::string_view variable) {
  k.size(text("{}_step", variable), line.inner_step, 1);
  if (line.outer == 1) return text("{0} * {0}_step", variable);
  k.size(text("{}_inner", variable), line.inner);
  k.size(text("{}_jump", variable), line.outer_step);
  return text("{0} / {0}_inner * {0}_jump + {0} % {0}_inner * {0}_step", variable);
}

Dispatch::Tiling tiling_for(const Matrices& strided) {
  return strided.columns.inner_step == 1 ? Dispatch::Tiling::wide : Dispatch::Tiling::square;
}

/// The product as a reduction over k.
void multiply_by_sums(CommandList& list, const Gemm& gemm, Ref a, Ref b, Ref c) {
  using enum Region::Instruction::Kind;
  const auto [dtype, batch, m, n, k, transpose_a, transpose_b, accumulates, factors] = gemm;
  const Formula terms{{batch, m, k, n},
                      {{a, dtype, {m * k, transpose_a ? 1 : k, transpose_a ? m : 1, 0}},
                       {b, dtype, {k * n, 0, transpose_b ? 1 : n, transpose_b ? k : 1}}},
                      {{map, Scalar::multiply, dtype, {0, 1}}}};
  list.has_own_product = true;
  if (!accumulates) return reduce(list, {Scalar::add, {2}}, terms, c);
  // The old sums and the new ones lie side by side, and are then added.
  const Int size = batch * m * n;
  const Ref both = list.scratch(2 * size, dtype);
  store(list, Formula::compact(c, dtype, {size}), both);
  reduce(list, {Scalar::add, {2}}, terms, both.at(size, dtype));
  reduce(list, {Scalar::add, {0}}, Formula::compact(both, dtype, {2, size}), c);
}

}  // namespace

Matrices Matrices::compact(Ref at, DType dtype, Int batch, Int rows, Int columns, bool transposed) {
  return {at,
          dtype,
          batch,
          rows * columns,
          {rows, transposed ? 1 : columns},
          {columns, transposed ? rows : 1}};
}

void pack(CommandList& list, const Matrices& from, Ref to, Int rows, Int columns) {
  Source k(list, "pack");
  k.streams();
  k.type("T", from.dtype);
  k.reads("x", from.at);
  k.writes("y", to);
  k.sizes({{"height", rows},
           {"batch_step", from.batch_step},
           {"used_rows", from.rows.size()},
           {"used_columns", from.columns.size()}});
  k.per_row("const Index i = row % height;");
  k.per_row(
      text("const Index start = row / height * batch_step + {};", offset_in(k, from.rows, "i")));
  k.add(text(
      "y[row * columns + column] = i < used_rows && column < used_columns ? x[start + {}] : 0;",
      offset_in(k, from.columns, "column")));
  k.for_each(columns, from.batch * rows, tiling_for(from));
}

Gemm padded(const Target& target, Gemm gemm) {
  gemm.m = round_up(gemm.m, target.m_multiple);
  gemm.n = round_up(gemm.n, target.n_multiple);
  gemm.k = round_up(gemm.k, target.k_multiple);
  return gemm;
}

void multiply(CommandList& list, Gemm gemm, Ref a, Ref b, Ref c) {
  const Int used = list.scratch_used;
  const auto untranspose = [&](bool& transposed, Ref& at, Int rows, Int columns) {
    if (list.target.transposes || !std::exchange(transposed, false)) return;
    const auto from = Matrices::compact(at, gemm.dtype, gemm.batch, rows, columns, true);
    at = list.scratch(gemm.batch * rows * columns, gemm.dtype);
    pack(list, from, at, rows, columns);
  };
  untranspose(gemm.transpose_a, a, gemm.m, gemm.k);
  untranspose(gemm.transpose_b, b, gemm.k, gemm.n);
  gemm.factors = gemm.dtype == DType::float32 ? list.factors : Factors::exact;
  if (list.target.has_gemm) {
    list.commands.emplace_back(Product{gemm, a, b, c});
  } else {
    multiply_by_sums(list, gemm, a, b, c);
  }
  list.scratch_used = used;
}

bool is_plain(const WithEpilogue& fused) {
  return !fused.has_bias && !fused.has_residual && !fused.clamps();
}

void declare_store(Source& k, const WithEpilogue& fused, DType dtype) {
  // Flags, not text, so that all epilogues share one build. What is absent is never read.
  k.reads("bias", Ref::operand(fused.has_bias ? 2 : 0));
  k.reads("residual",
          Ref::operand(fused.has_residual ? static_cast<int>(fused.residual_operand()) : 0));
  k.writes("y", Ref::result());
  k.sizes({{"has_bias", fused.has_bias ? 1 : 0}, {"has_residual", fused.has_residual ? 1 : 0}});
  k.value("low", Tensor::from<double>({fused.low}, {}).astype(dtype));
  k.value("high", Tensor::from<double>({fused.high}, {}).astype(dtype));
  k.define(R"(#define STORE(at, channel, value) { \
  T v = value; \
  if (has_residual) v += residual[at]; \
  if (has_bias) v += bias[channel]; \
  y[at] = v < low ? low : v > high ? high : v; \
})");
}

void store(CommandList& list, const Block& block, const Matrices& result, const WithEpilogue& fused,
           Int channel_step) {
  const Int rows = std::min(block.height, result.rows.size() - block.first);
  Source k(list, "epilogue");
  k.streams();
  k.type("T", result.dtype);
  k.reads("x", block.at);
  declare_store(k, fused, result.dtype);
  k.sizes({{"first", block.first},
           {"height", block.height},
           {"width", block.width},
           {"used_rows", rows},
           {"batch_step", result.batch_step},
           {"channel_step", channel_step}});
  k.per_row("const Index matrix = row / used_rows, i = first + row % used_rows;");
  k.per_row(text("const Index start = matrix * batch_step + {};", offset_in(k, result.rows, "i")));
  k.add(text("STORE(start + {}, matrix * channel_step + column,",
             offset_in(k, result.columns, "column")));
  k.add("      x[(matrix * height + i - first) * width + column])");
  k.for_each(result.columns.size(), result.batch * rows, tiling_for(result));
}

}  // namespace faltung::gpu
