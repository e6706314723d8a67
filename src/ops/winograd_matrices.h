// The matrices of Winograd's F(m, 3), derived from its interpolation points: y = AT [(G w) * (BT
// x)].
#pragma once

#include <array>

namespace faltung {

template <int M>
struct WinogradMatrices {
  static constexpr int kTile = M + 2;
  template <int Rows, int Columns>
  using Matrix = std::array<std::array<double, Columns>, Rows>;

  /// 0, then pairs of +p and -p; the last point is infinity. Points near 1 and near each other's
  /// reciprocals round best: 5/8 and 3/2 give half the error of the textbook's 1 and 2.
  static constexpr std::array<double, kTile - 1> points() {
    if constexpr (M == 2) return {0, 1, -1};
    if constexpr (M == 4) return {0, 0.625, -0.625, 1.5, -1.5};
    if constexpr (M == 6) return {0, 1, -1, 2, -2, 0.5, -0.5};
  }

  /// Row i holds the coefficients of the product of (x - p) over every finite point but the i-th.
  static constexpr Matrix<kTile, kTile> input() {
    Matrix<kTile, kTile> bt{};
    for (int i = 0; i < kTile; ++i) {
      bt[i][0] = 1;
      for (int other = 0; other < kTile - 1; ++other) {
        if (other == i) continue;
        for (int j = kTile - 1; j >= 0; --j) {
          bt[i][j] = (j > 0 ? bt[i][j - 1] : 0) - points()[other] * bt[i][j];
        }
      }
    }
    return bt;
  }

  /// Row i holds the powers of point i. Infinity picks the highest.
  template <int Terms>
  static constexpr Matrix<kTile, Terms> powers() {
    Matrix<kTile, Terms> result{};
    for (int i = 0; i < kTile - 1; ++i) {
      result[i][0] = 1;
      for (int j = 1; j < Terms; ++j) result[i][j] = result[i][j - 1] * points()[i];
    }
    result[kTile - 1][Terms - 1] = 1;
    return result;
  }

  /// The weights carry the divisions of Lagrange's interpolation, as they are transformed only
  /// once.
  template <int Taps = 3>
  static constexpr Matrix<kTile, Taps> weights() {
    Matrix<kTile, Taps> g = powers<Taps>();
    for (int i = 0; i < kTile - 1; ++i) {
      for (int other = 0; other < kTile - 1; ++other) {
        if (other == i) continue;
        for (double& entry : g[i]) entry /= points()[i] - points()[other];
      }
    }
    return g;
  }

  /// A, the transpose of the output transform.
  static constexpr Matrix<kTile, M> output() { return powers<M>(); }
};

}  // namespace faltung
