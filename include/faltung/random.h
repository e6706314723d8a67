// Random numbers, and probabilistic max pooling, which can draw samples.
#pragma once

#include <faltung/conv.h>
#include <faltung/expr.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace FALTUNG_API faltung {

/// A source of random expressions, which draw afresh at each call. One seed gives the same numbers
/// on every device and thread count (Philox 4x32-10). Copies share their state.
class Random {
 public:
  /// `name` is that of the parameter that holds the state.
  explicit Random(std::uint64_t seed, std::string name = "random");

  /// Uniform from `low` up to `high`, which only rounding can reach.
  Expr uniform(const Shape& shape, const Operand& low = 0, const Operand& high = 1,
               DType dtype = DType::float32) const;
  /// Normal, with this mean and standard deviation.
  Expr normal(const Shape& shape, const Operand& mean = 0, const Operand& std = 1,
              DType dtype = DType::float32) const;
  /// Normal, given that it is within two standard deviations of the mean.
  Expr truncated_normal(const Shape& shape, const Operand& mean = 0, const Operand& std = 1,
                        DType dtype = DType::float32) const;
  /// 1 with probability p, and otherwise 0.
  Expr bernoulli(const Shape& shape, const Operand& p = 0.5, DType dtype = DType::float32) const;

  /// The seed, and the number of calls that have drawn from it.
  Parameter state() const;
  /// How many expressions it has made. Each has a stream of numbers of its own.
  std::int64_t streams() const;
  /// Gives the next expression this stream, as a copy of another source must.
  void set_streams(std::int64_t streams) const;

 private:
  struct Impl;
  friend Random from_stream(const Random& source, std::int64_t first);
  std::shared_ptr<Impl> impl_;
};

/// x with each element zeroed with probability p, and the others divided by 1 - p.
Expr dropout(const Expr& x, double p, const Random& rng);

struct ProbMaxPoolOptions {
  /// The order of batch, channel, row and column: "bc01", "b01c" or "c01b".
  std::string layout = "bc01";
  /// With a source, samples are drawn too.
  std::optional<Random> rng{};
};

struct ProbMaxPoolChannelsOptions {
  /// With a source, samples are drawn too.
  std::optional<Random> rng{};
};

struct ProbMaxPool {
  /// The probability that each block is on, and that each of its units is.
  Expr p, h;
  /// One draw for each block among its units and off; empty without `rng`.
  Expr p_sample, h_sample;
};

/// Lee et al.'s probabilistic max pooling over blocks of `window` that do not overlap:
/// h = exp(z) / (exp(-top_down) + the block's sum of exp(z)), and p is the block's sum of h.
/// `top_down` is shaped like p, and is 0 if absent.
ProbMaxPool prob_max_pool(const Expr& z, const PerAxis& window, const Expr& top_down = {},
                          const ProbMaxPoolOptions& options = {});
/// The same over runs of `size` adjacent features of z, which is (batch, features).
ProbMaxPool prob_max_pool_channels(const Expr& z, std::int64_t size, const Expr& top_down = {},
                                   const ProbMaxPoolChannelsOptions& options = {});

}  // namespace FALTUNG_API faltung
