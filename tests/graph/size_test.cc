#include <cmath>

#include "support/testing.h"

namespace faltung::test {
namespace {

TEST(Size, EqualFormulasCompareEqual) {
  const Size n = "n";
  const Size h = "h";
  EXPECT_EQ((n + 1) * (n - 1), n * n - 1);
  EXPECT_EQ(floor_divide(6 * n * h, 2 * h), 3 * n);
  EXPECT_EQ(floor_divide(2 * n + 5, 2), n + 2);
  EXPECT_EQ(maximum(n + 1, 0), n + 1);
  EXPECT_EQ(minimum(n, h), minimum(h, n));
  EXPECT_NE(Size::unknown(), Size::unknown());
  EXPECT_EQ(to_string(2 * floor_divide(h + 1, 2) - n + 3), "-n + 2*((h + 1)//2) + 3");
}

TEST(Size, StridedLayersStayOneDivisionDeep) {
  Size h = "h";
  for (int i = 0; i < 5; ++i) h = floor_divide(h - 1, 2) + 1;
  EXPECT_EQ(to_string(h), "(h + 31)//32");
}

TEST(Size, SimplifyingNeverChangesAValue) {
  Rng rng(1);
  for (int trial = 0; trial < 2000; ++trial) {
    const Bindings values = {{"a", random_int(rng, 0, 9)}, {"b", random_int(rng, 0, 9)}};
    std::vector<std::pair<Size, double>> pool = {{"a", values.at("a")}, {"b", values.at("b")}};
    for (const std::int64_t constant : {random_int(rng, -4, 4), random_int(rng, 1, 4)})
      pool.emplace_back(constant, constant);
    for (int step = 0; step < 7; ++step) {
      const auto [x, p] = pool[random_int(rng, 0, std::ssize(pool) - 1)];
      const auto [y, q] = pool[random_int(rng, 0, std::ssize(pool) - 1)];
      if (std::abs(p) > 1000 || std::abs(q) > 1000) continue;
      switch (random_int(rng, 0, q == 0 ? 4 : 6)) {
        case 0: pool.emplace_back(x + y, p + q); break;
        case 1: pool.emplace_back(x - y, p - q); break;
        case 2: pool.emplace_back(x * y, p * q); break;
        case 3: pool.emplace_back(minimum(x, y), std::min(p, q)); break;
        case 4: pool.emplace_back(maximum(x, y), std::max(p, q)); break;
        default: pool.emplace_back(floor_divide(x, y), std::floor(p / q));
      }
      ASSERT_EQ(pool.back().first.substitute(values).value(), pool.back().second)
          << to_string(pool.back().first);
    }
  }
}

TEST(Size, AFormulaThatRepeatsItsPartsIsBoundAndPrintedWithoutExpandingThem) {
  const Expr x = input("x", {"n"});
  Expr y = x;
  for (int i = 0; i < 60; ++i) y = y[{Range{1, -1}}];
  EXPECT_LT(to_string(y).size(), 300);
  EXPECT_THAT(to_doubles(function({x}, {y})({evaluate(arange(122))})[0]),
              ::testing::ElementsAre(60, 61));
}

TEST(Size, OverflowIsRefused) {
  EXPECT_ERROR(ShapeError, Size(std::int64_t{1} << 40) * (std::int64_t{1} << 40), "overflows");
  EXPECT_ERROR(ShapeError,
               conv(ones({1, 1, 4, 4}), ones({1, 1, 1, 1}), {.padding = std::int64_t{1} << 55}),
               "too large");
}

}  // namespace
}  // namespace faltung::test
