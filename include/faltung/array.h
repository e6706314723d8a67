// Array functions, with NumPy's names and arguments: creation, movement, reductions, products.
#pragma once

#include <faltung/expr.h>

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace FALTUNG_API faltung {

/// One axis, several, or by default all.
class AxisSet {
 public:
  AxisSet() = default;
  AxisSet(int axis) : axes_(Axes{axis}) {}
  AxisSet(std::initializer_list<int> axes) : axes_(axes) {}
  AxisSet(Axes axes) : axes_(std::move(axes)) {}
  const std::optional<Axes>& axes() const { return axes_; }

 private:
  std::optional<Axes> axes_;
};

/// `fill_value` at every position. Without a type: float32 for a float, int64 for an integer.
Expr full(const Shape& shape, const Operand& fill_value, std::optional<DType> dtype = {});
/// All zeros.
Expr zeros(const Shape& shape, DType dtype = DType::float32);
/// All ones.
Expr ones(const Shape& shape, DType dtype = DType::float32);
/// Zeros with the shape and type of x.
Expr zeros_like(const Expr& x);
/// Ones with the shape and type of x.
Expr ones_like(const Expr& x);
/// 0, 1, ..., stop - 1, as int64.
Expr arange(const Size& stop);
/// start, start + step, ... short of stop, as int64.
Expr arange(const Size& start, const Size& stop, std::int64_t step = 1);

/// The same elements under another shape, in which one size may be -1.
inline Expr reshape(const Expr& x, Shape shape) { return x.reshape(std::move(shape)); }
/// x with its axes in the given order; reversed if none is given.
inline Expr transpose(const Expr& x, Axes axes = {}) { return x.transpose(std::move(axes)); }
/// x repeated along new leading axes and along axes of size 1.
Expr broadcast_to(const Expr& x, const Shape& shape);
/// x with axes of size 1 at these positions of the result.
Expr expand_dims(const Expr& x, const Axes& axis);
/// x without these axes of size 1; without all that are known to be 1 if none is given.
Expr squeeze(const Expr& x, const AxisSet& axis = {});
/// x with one axis moved, and the others in their order.
Expr moveaxis(const Expr& x, int source, int destination);
/// x with two axes exchanged.
Expr swapaxes(const Expr& x, int axis1, int axis2);
/// x reversed along these axes; along all if none is given.
Expr flip(const Expr& x, const AxisSet& axis = {});
/// x repeated whole, `reps[i]` times along axis i.
Expr tile(const Expr& x, const Shape& reps);
/// The parts joined along an axis that they have.
Expr concat(const std::vector<Expr>& parts, int axis = 0);
/// The parts joined along a new axis.
Expr stack(const std::vector<Expr>& parts, int axis = 0);
/// x cut into equal parts.
std::vector<Expr> split(const Expr& x, std::int64_t sections, int axis = 0);
/// x cut before each of these positions.
std::vector<Expr> split(const Expr& x, const std::vector<Size>& indices, int axis = 0);

enum class PadMode : std::uint8_t { constant, edge, reflect, wrap };
struct PadOptions {
  PadMode mode = PadMode::constant;
  Operand constant_values = 0;
};
/// x with a (before, after) border on each axis. One pair stands for all axes.
Expr pad(const Expr& x, const std::vector<std::pair<Size, Size>>& pad_width,
         const PadOptions& options = {});

/// The slices of x along `axis` that `indices` name; of the flattened x if there is no axis.
/// A negative index counts from the end, and one out of range is an Error at the call.
Expr take(const Expr& x, const Expr& indices, std::optional<int> axis = {});
/// For each position of `indices`, which has the rank of x, the element it names along `axis`.
Expr take_along_axis(const Expr& x, const Expr& indices, int axis);

enum class PutMode : std::uint8_t { replace, add, multiply, minimum, maximum };
struct PutOptions {
  PutMode mode = PutMode::replace;
};
/// A copy of x with `values` where take_along_axis would read. They replace what is there, the last
/// of several for one place winning, or else are all combined with it.
Expr put_along_axis(const Expr& x, const Expr& indices, const Operand& values, int axis,
                    const PutOptions& options = {});

struct TopKOptions {
  int axis = -1;
  bool largest = true;
};
struct TopK {
  Expr values, indices;
};
/// The k largest or smallest elements along an axis, best first, and their int64 positions. Equal
/// elements keep their order, and NaN is larger than any number.
TopK top_k(const Expr& x, const Size& k, const TopKOptions& options = {});

/// A bool that no number converts to, so that `sum(x, {0, 1})` does not compile as one axis and a
/// flag. Two axes are `sum(x, {.axis = {0, 1}})`.
class Flag {
 public:
  template <std::same_as<bool> Bool>
  Flag(Bool value) : value_(value) {}
  operator bool() const { return value_; }

 private:
  bool value_;
};

struct ReduceOptions {
  AxisSet axis{};
  Flag keepdims = false;
};
struct VarOptions {
  AxisSet axis{};
  Flag keepdims = false;
  double ddof = 0;
};

/// The sum. bool and 8-bit integers give int64.
Expr sum(const Expr& x, const ReduceOptions& options = {});
/// The product. bool and 8-bit integers give int64.
Expr prod(const Expr& x, const ReduceOptions& options = {});
/// The mean. Integers give float32.
Expr mean(const Expr& x, const ReduceOptions& options = {});
/// The mean squared distance from the mean. Its divisor is the count less `ddof`.
Expr var(const Expr& x, const VarOptions& options = {});
/// The square root of the sum of squares. Where it is 0, so is its gradient.
Expr norm(const Expr& x, const ReduceOptions& options = {});
/// The smallest element; NaN if any is. Ties share the gradient.
Expr min(const Expr& x, const ReduceOptions& options = {});
/// The largest element; NaN if any is. Ties share the gradient.
Expr max(const Expr& x, const ReduceOptions& options = {});
/// Whether every element is non-zero.
Expr all(const Expr& x, const ReduceOptions& options = {});
/// Whether some element is non-zero.
Expr any(const Expr& x, const ReduceOptions& options = {});
/// log(sum(exp(x))), without overflow.
Expr logsumexp(const Expr& x, const ReduceOptions& options = {});
/// The first position of the smallest element along one axis, or in the flattened x, as int64.
Expr argmin(const Expr& x, const ReduceOptions& options = {});
/// The first position of the largest element along one axis, or in the flattened x, as int64.
Expr argmax(const Expr& x, const ReduceOptions& options = {});
/// Running sums along one axis, or of the flattened x.
Expr cumsum(const Expr& x, std::optional<int> axis = {});

/// The matrix product over the last two axes. Leading axes broadcast, and vectors are allowed.
Expr matmul(const Expr& a, const Expr& b);
/// Einstein summation, as in "bij,bjk->bik". The operands are multiplied from left to right.
Expr einsum(const std::string& subscripts, const std::vector<Expr>& operands);

}  // namespace FALTUNG_API faltung
