// The GEMM of one layer, on operands of the layer's own type or rounded to bfloat16. Both take the
// same A and the same panels, so an algorithm need not know which it has.
#pragma once

#include <bit>

#include "cpu/kernels.h"
#include "cpu/simd/bfloat16_gemm.h"

namespace faltung::cpu {

using BFloat16Config = std::optional<simd::BFloat16GemmConfig>;

/// Nothing unless the request allows bfloat16, and this CPU has instructions for it or
/// FALTUNG_BFLOAT16 asks for their plain twin.
BFloat16Config bfloat16_config(const Request& request);
/// Whether a product with `depth` terms for each of `columns` should round, if it may.
BFloat16Config if_faster(const BFloat16Config& config, Int columns, Int depth);

Int rounding_scratch_bytes(Int rows, Int depth);
void round_panel(const simd::BFloat16GemmConfig& config, const float* from, float* to, Int depth,
                 Int width);
void multiply_rounded(const simd::BFloat16GemmConfig& config, const simd::Gemm<float>& g,
                      Scratch scratch);

template <class T>
class Multiplier : public simd::TileSize {
 public:
  explicit Multiplier(const BFloat16Config& rounding = {})
      : TileSize(simd::gemm_config<T>()), rounding_(rounding) {}

  bool rounds() const { return rounding_.has_value(); }
  std::string precision() const { return rounding_ ? text(", {}", rounding_->name) : ""; }
  std::string detail() const { return text("{}x{} tile{}", tile_rows, panel_width, precision()); }

  /// The rows of a packed panel of so many terms.
  Int packed_depth(Int depth) const { return rounding_ ? ceil_div(depth, 2) : depth; }
  /// Makes a panel at `to`. fill(rows) writes its plain rows, to there or to a copy.
  template <class F>
  void pack(T* to, Int depth, Int width, const F& fill) const {
    if (!rounding_) return fill(to);
    std::vector<T> plain(depth * width);
    fill(plain.data());
    finish_panel(plain.data(), to, depth, width);
  }
  /// The same from plain rows. It is the same memory unless the operands are rounded.
  void finish_panel(const T* plain, T* to, Int depth, Int width) const {
    if constexpr (std::is_same_v<T, float>) {
      if (rounding_) round_panel(*rounding_, plain, to, depth, width);
    }
  }

  Int scratch_bytes(Int rows, Int depth) const {
    return rounding_ ? rounding_scratch_bytes(rows, depth) : 0;
  }
  void multiply(const simd::Gemm<T>& g, Scratch scratch) const {
    if constexpr (std::is_same_v<T, float>) {
      if (rounding_) return multiply_rounded(*rounding_, g, scratch);
    }
    gemm_(g);
  }

  /// For a caller that rounds A itself. Each element of `to`, and of that A, holds a pair.
  void round(const T* from, T* to, Int count) const {
    if constexpr (std::is_same_v<T, float>) {
      if (rounding_) rounding_->round(from, reinterpret_cast<BFloat16*>(to), count);
    }
  }
  void multiply_pairs(const simd::Gemm<T>& g) const {
    if constexpr (std::is_same_v<T, float>) {
      if (rounding_) rounding_->gemm(std::bit_cast<PairGemm>(g));
    }
  }

  /// As gemm_cycles, without the rounding of A.
  double product_cycles(Int rows, Int columns, Int depth, double count, Int weight_bytes) const {
    return (rounding_ ? rounding_->cost : 1) *
           gemm_cycles(*this, rows, columns, packed_depth(depth), count, weight_bytes);
  }
  double cycles(Int rows, Int columns, Int depth, double count, Int weight_bytes) const {
    return product_cycles(rows, columns, depth, count, weight_bytes) +
           (rounding_ ? count * static_cast<double>(rows) * rounding_cycles(depth, lanes) : 0);
  }

 private:
  using PairGemm = simd::Gemm<simd::BFloat16Pair, simd::BFloat16Pair, float>;

  void (*gemm_)(const simd::Gemm<T>&) = simd::gemm_config<T>().gemm;
  BFloat16Config rounding_;
};

}  // namespace faltung::cpu
