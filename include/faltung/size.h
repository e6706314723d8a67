// Sizes that may be unknown until a function is called.
#pragma once

#include <faltung/api.h>

#include <concepts>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace FALTUNG_API faltung {

/// The values of named sizes.
using Bindings = std::map<std::string, std::int64_t>;

/// An integer, a name, or a small expression over names, such as `(Size("h") + 1) * 2`.
/// Arithmetic that leaves 64 bits is a ShapeError.
class Size {
 public:
  Size() = default;
  template <std::integral Int>
  Size(Int value) : constant_(static_cast<std::int64_t>(value)) {}
  Size(const char* name) : Size(std::string(name)) {}
  Size(std::string name);
  /// A size that is distinct from every other.
  static Size unknown();

  /// Whether it is a plain integer.
  bool known() const { return terms_ == nullptr; }
  /// The integer. A ShapeError if the size is not known.
  std::int64_t value() const;
  /// The name, if the size is a name and nothing more.
  std::optional<std::string> name() const;
  /// The size with each name that `values` holds replaced by its value.
  Size substitute(const Bindings& values) const;

  /// Whether both are the same expression. Sizes that differ here may still be equal at a call.
  bool operator==(const Size& other) const;

 private:
  friend struct SizeAlgebra;
  friend class SizeTrace;
  struct Terms;
  std::int64_t constant_ = 0;
  std::shared_ptr<const Terms> terms_;
  /// Says how the compiler computed a known size from those of a call's arguments, or is 0.
  std::uint64_t origin_ = 0;
};

/// a + b.
Size operator+(const Size& a, const Size& b);
/// a - b.
Size operator-(const Size& a, const Size& b);
/// -a.
Size operator-(const Size& a);
/// a * b.
Size operator*(const Size& a, const Size& b);
/// a / b, rounded down.
Size floor_divide(const Size& a, const Size& b);
/// The smaller size.
Size minimum(const Size& a, const Size& b);
/// The larger size.
Size maximum(const Size& a, const Size& b);
/// The size as a formula: "(h + 1)//2".
std::string to_string(const Size& size);

/// The sizes of an expression's axes.
using Shape = std::vector<Size>;
/// The sizes of a tensor's axes, which are always known.
using Extents = std::vector<std::int64_t>;

/// "[n,3,224,224]".
std::string to_string(const Shape& shape);
std::string to_string(const Extents& extents);
/// The number of elements.
Size element_count(const Shape& shape);
/// The same sizes as a Shape.
Shape to_shape(const Extents& extents);
/// The same sizes as integers. A ShapeError if one is not known.
Extents to_extents(const Shape& shape);

}  // namespace FALTUNG_API faltung
