// Conversions between Python's values and Faltung's.
//
// A type is enrolled by a `Convert<T>` with its `Name` for the stubs, `load` from Python, and
// `dump` to Python. `load` throws, so that the user hears what is wrong with the value; an optional
// `accepts` declines it beforehand, which lets Python try the other operand or another overload.
#pragma once

#include <faltung/faltung.h>
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <exception>
#include <optional>
#include <string>
#include <vector>

#include "graph/check.h"

namespace faltung::python {

namespace nb = nanobind;
using nb::detail::const_name;
using nb::detail::io_name;
using nb::detail::make_caster;

// What Python's Size, Tensor, Expr and Parameter hold. The C++ types themselves have conversions,
// so that an int passes for a Size, and an array for a Tensor or an Expr.
struct SizeObject {
  Size size;
};
struct TensorObject {
  Tensor tensor;
};
struct ExprObject {
  Expr expr;
  /// Only for `==` and `!=` of two expressions, whose identity lists and dicts ask about.
  std::optional<bool> truth{};
  /// Why such a comparison has no elements. Any use but that of its truth throws this.
  std::exception_ptr error{};
};
struct ParameterObject : ExprObject {};

/// NumPy, which is imported when it is first needed.
nb::module_ numpy();
/// Throws a TypeError that says what was expected and what was given.
[[noreturn]] void refuse(nb::handle value, const std::string& expected);
/// Whether it is an int or one of NumPy's.
bool is_integer(nb::handle value);
/// Whether it holds several items, as opposed to a number, a name or a size.
bool is_collection(nb::handle value);
/// Whether it has an element type of its own, unlike Python's numbers and lists.
bool is_array(nb::handle value);
/// An array for which a type is declared, to which it will be converted. Any other is widened.
Tensor load_in_own_type(nb::handle value);
/// The data of a new value: an array keeps its type or is widened, and Python's floats give
/// float32.
Tensor load_data(nb::handle value, std::optional<DType> dtype = {});

template <class T>
struct Convert;

template <class T>
concept Convertible = requires { Convert<T>::Name; };

template <class T>
T load(nb::handle value) {
  if constexpr (Convertible<T>) {
    return Convert<T>::load(value);
  } else if constexpr (!std::default_initializable<T>) {
    if (!nb::isinstance<T>(value)) refuse(value, nb::type_name(nb::type<T>()).c_str());
    return nb::cast<T>(value);
  } else {
    T result{};
    if (!nb::try_cast(value, result)) refuse(value, make_caster<T>::Name.text);
    return result;
  }
}

template <>
struct Convert<Size> {
  static constexpr auto Name = io_name("faltung.typing.SizeLike", "int | faltung._core.Size");
  static bool accepts(nb::handle value);
  static Size load(nb::handle value);
  static nb::object dump(const Size& size);
};

template <>
struct Convert<DType> {
  static constexpr auto Name = io_name("faltung.typing.DTypeLike", "numpy.dtype[typing.Any]");
  static DType load(nb::handle value);
  static nb::object dump(DType dtype);
};

/// Shares memory in both directions where it can.
template <>
struct Convert<Tensor> {
  static constexpr auto Name =
      io_name("faltung.typing.ArrayLike", "numpy.typing.NDArray[typing.Any]");
  static Tensor load(nb::handle value);
  static nb::object dump(const Tensor& tensor);
};

/// An array that the callee converts to a declared type.
struct Argument : Tensor {};
template <>
struct Convert<Argument> {
  static constexpr auto Name = const_name("faltung.typing.ArrayLike");
  static Argument load(nb::handle value) { return {load_in_own_type(value)}; }
};

template <>
struct Convert<Operand> {
  static constexpr auto Name = const_name("faltung.typing.ExprLike");
  static bool accepts(nb::handle value);
  static Operand load(nb::handle value);
};

template <>
struct Convert<Expr> {
  static constexpr auto Name = io_name("faltung.typing.ExprLike", "faltung._core.Expr");
  static Expr load(nb::handle value);
  static nb::object dump(const Expr& x);
};

template <>
struct Convert<Parameter> {
  static constexpr auto Name = const_name("faltung._core.Parameter");
  static Parameter load(nb::handle value) { return Parameter(Convert<Expr>::load(value)); }
  static nb::object dump(const Parameter& x) { return Convert<Expr>::dump(x); }
};

template <class T>
struct Convert<std::optional<T>> {
  // nanobind adds the None of an argument whose default it is.
  static constexpr auto Name = make_caster<T>::Name + io_name("", " | None");
  static std::optional<T> load(nb::handle value) {
    if (value.is_none()) return {};
    return python::load<T>(value);
  }
  static nb::object dump(const std::optional<T>& value) {
    return value ? nb::cast(*value) : nb::none();
  }
};

template <class T>
std::vector<T> load_each(nb::handle values) {
  if (!is_collection(values)) refuse(values, "a sequence");
  if (nb::isinstance<nb::dict>(values)) refuse(values, "a sequence, such as a mapping's values()");
  std::vector<T> result;
  for (const nb::handle value : values) result.push_back(load<T>(value));
  return result;
}

template <class T>
struct Convert<std::vector<T>> {
  static constexpr auto Name =
      io_name("collections.abc.Iterable[", "list[") + make_caster<T>::Name + const_name("]");
  static std::vector<T> load(nb::handle values) { return load_each<T>(values); }
  static nb::list dump(const std::vector<T>& values) {
    nb::list result;
    for (const T& value : values) result.append(nb::cast(value, nb::rv_policy::copy));
    return result;
  }
};

/// Shapes and axes are tuples, and one number stands for a tuple of one.
template <class T>
  requires std::is_arithmetic_v<T> || std::same_as<T, Size>
struct Convert<std::vector<T>> {
  static constexpr auto Name = const_name<std::same_as<T, Size>>(
      io_name("faltung.typing.ShapeLike", "tuple[int | faltung._core.Size, ...]"),
      const_name<std::is_integral_v<T>>(
          io_name("int | collections.abc.Sequence[int]", "tuple[int, ...]"),
          io_name("float | collections.abc.Sequence[float]", "tuple[float, ...]")));
  static std::vector<T> load(nb::handle values) {
    return is_collection(values) ? load_each<T>(values) : std::vector{python::load<T>(values)};
  }
  static nb::tuple dump(const std::vector<T>& values) {
    nb::list result;
    for (const T& value : values) result.append(value);
    return nb::tuple(result);
  }
};

/// One expression or several, which decides whether a function returns one array or a list.
struct Exprs {
  std::vector<Expr> list;
  bool single;
};
template <>
struct Convert<Exprs> {
  static constexpr auto Name = const_name(
      "faltung._core.Expr | faltung._core.Size | "
      "collections.abc.Iterable[faltung.typing.ExprLike]");
  static Exprs load(nb::handle value);
};

/// An expression that is not in a list. Anything else goes to the next overload.
struct Single : Expr {};
template <>
struct Convert<Single> {
  static constexpr auto Name = const_name("faltung._core.Expr");
  static bool accepts(nb::handle value) { return nb::isinstance<ExprObject>(value); }
  static Single load(nb::handle value) { return {python::load<Expr>(value)}; }
};

/// An expression that may be None, such as a bias.
struct Optional : Expr {};
template <>
struct Convert<Optional> {
  static constexpr auto Name = Convert<Expr>::Name;
  static Optional load(nb::handle value) {
    return {value.is_none() ? Expr() : Convert<Expr>::load(value)};
  }
};

/// A (before, after) pair of sizes, or one size for both.
std::pair<Size, Size> load_sides(nb::handle value);

/// A nanobind caster may not throw while it tests an argument, so this one converts it on first
/// use. Do not nest these types in nanobind's own casters of containers.
template <class T>
class Caster {
 public:
  using Value = T;
  static constexpr auto Name = Convert<T>::Name;
  template <class>
  using Cast = T;
  template <class>
  static constexpr bool can_cast() {
    return true;
  }

  bool from_python(nb::handle value, std::uint32_t /*flags*/,
                   nb::detail::cleanup_list* /*cleanup*/) noexcept {
    source_ = value;
    if constexpr (requires { Convert<T>::accepts(value); }) return Convert<T>::accepts(value);
    return true;
  }
  explicit operator T() const { return Convert<T>::load(source_); }

  static nb::handle from_cpp(const T& value, nb::rv_policy /*policy*/,
                             nb::detail::cleanup_list* /*cleanup*/) {
    return Convert<T>::dump(value).release();
  }

 private:
  nb::handle source_;
};

}  // namespace faltung::python

template <faltung::python::Convertible T>
struct nanobind::detail::type_caster<T> : faltung::python::Caster<T> {};
// nanobind has a caster for all enumerations, which the one above does not outrank.
template <>
struct nanobind::detail::type_caster<faltung::DType> : faltung::python::Caster<faltung::DType> {};
