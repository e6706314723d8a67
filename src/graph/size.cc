// A size is a polynomial with integer coefficients. Its variables, the atoms, are names, or the
// floor division, minimum or maximum of two other sizes. Keeping it in one canonical form makes
// most equal sizes compare equal; the rest are checked when the names get their values.
#include <faltung/size.h>

#include <algorithm>
#include <atomic>
#include <compare>

#include "graph/check.h"
#include "graph/indexing.h"
#include "graph/size_step.h"
#include "graph/size_trace.h"

namespace faltung {
namespace {

using Step = SizeTrace::Step;

struct Atom {
  enum class Kind : std::uint8_t { name, floor_divide, minimum, maximum };
  Kind kind;
  std::string name{};
  Size a{}, b{};
};
std::strong_ordering operator<=>(const Atom& x, const Atom& y);
bool operator==(const Atom& x, const Atom& y) { return std::is_eq(x <=> y); }

/// A sorted product of atoms. The empty one stands for 1.
using Monomial = std::vector<Atom>;
using Polynomial = std::map<Monomial, Int>;

Int checked_add(Int a, Int b) { return (Size(a) + b).value(); }
Int checked_multiply(Int a, Int b) { return (Size(a) * b).value(); }

}  // namespace

// Sizes share their parts, so a formula can be exponentially longer than its graph. Whatever walks
// one must remember, or stop early.
struct Size::Terms {
  Terms(Polynomial polynomial, bool never_negative, int depth)
      : polynomial(std::move(polynomial)), never_negative(never_negative), depth(depth) {}

  Polynomial polynomial;
  bool never_negative;
  int depth;
  /// Terms that were found equal get one id, so that they are never compared again.
  mutable std::atomic<Int> id = ++count;
  static inline std::atomic<Int> count = 0;
};

struct SizeAlgebra {
  static Polynomial unpack(const Size& size) {
    if (!size.known()) return size.terms_->polynomial;
    return size == 0 ? Polynomial{} : Polynomial{{{}, size.value()}};
  }

  static Size pack(Polynomial polynomial) {
    std::erase_if(polynomial, [](const auto& term) { return term.second == 0; });
    if (polynomial.empty()) return 0;
    if (polynomial.rbegin()->first.empty()) return polynomial.begin()->second;
    Size size;
    const bool positive = std::ranges::all_of(polynomial, [](const auto& term) {
      return term.second > 0 && std::ranges::all_of(term.first, atom_never_negative);
    });
    const int depth = checked_depth(polynomial);
    size.terms_ = std::make_shared<Size::Terms>(std::move(polynomial), positive, depth);
    return size;
  }

  /// A file can ask for any formula. These limits keep the time and the stack for one small.
  static int checked_depth(const Polynomial& polynomial) {
    constexpr std::size_t kMostAtoms = 4096;
    constexpr int kDeepest = 1000;
    std::size_t atoms = 0;
    int depth = 0;
    for (const auto& [monomial, coefficient] : polynomial) {
      atoms += monomial.size();
      for (const Atom& atom : monomial) {
        for (const Size* part : {&atom.a, &atom.b}) {
          if (!part->known()) depth = std::max(depth, part->terms_->depth + 1);
        }
      }
    }
    if (atoms > kMostAtoms || depth > kDeepest) fail<ShapeError>("a size's formula is too long");
    return depth;
  }

  static bool never_negative(const Size& size) {
    return size.known() ? size.value() >= 0 : size.terms_->never_negative;
  }

  static bool atom_never_negative(const Atom& atom) {
    if (atom.kind == Atom::Kind::maximum) return never_negative(atom.a) || never_negative(atom.b);
    return never_negative(atom.a) && never_negative(atom.b);
  }

  using Substituted = std::map<const Size::Terms*, Size>;
  static Size substitute(const Size& size, const Bindings& values, Substituted& done);

  static std::strong_ordering compare(const Size& a, const Size& b) {
    if (a.known() && b.known()) return a.value() <=> b.value();
    if (a.known() || b.known()) return b.known() <=> a.known();
    if (a.terms_->id == b.terms_->id) return std::strong_ordering::equal;
    const std::strong_ordering order = a.terms_->polynomial <=> b.terms_->polynomial;
    if (std::is_eq(order)) a.terms_->id = b.terms_->id = std::min<Int>(a.terms_->id, b.terms_->id);
    return order;
  }
};

namespace {

std::strong_ordering operator<=>(const Atom& x, const Atom& y) {
  if (x.kind != y.kind) return x.kind <=> y.kind;
  if (x.kind == Atom::Kind::name) return x.name <=> y.name;
  const auto first = SizeAlgebra::compare(x.a, y.a);
  return std::is_neq(first) ? first : SizeAlgebra::compare(x.b, y.b);
}

Size from_atom(Atom atom) { return SizeAlgebra::pack({{Monomial{std::move(atom)}, 1}}); }

/// The atom, if the size is one atom and nothing more.
std::optional<Atom> sole_atom(const Size& size) {
  const Polynomial terms = SizeAlgebra::unpack(size);
  if (terms.size() != 1) return {};
  const auto& [monomial, coefficient] = *terms.begin();
  if (monomial.size() != 1 || coefficient != 1) return {};
  return monomial.front();
}

/// a / b, if b is a single term that divides every term of a.
std::optional<Size> exact_quotient(const Size& a, const Size& b) {
  const Polynomial divisor = SizeAlgebra::unpack(b);
  if (divisor.size() != 1) return {};
  const auto& [factors, scale] = *divisor.begin();
  Polynomial quotient;
  for (const auto& [monomial, coefficient] : SizeAlgebra::unpack(a)) {
    if (scale < 0 || coefficient % scale != 0 ||
        !std::includes(monomial.begin(), monomial.end(), factors.begin(), factors.end())) {
      return {};
    }
    Monomial rest;
    std::set_difference(monomial.begin(), monomial.end(), factors.begin(), factors.end(),
                        std::back_inserter(rest));
    quotient[rest] = coefficient / scale;
  }
  return SizeAlgebra::pack(std::move(quotient));
}

/// a // b for b > 0. Whole multiples of b move out of the division.
Size divide_by_constant(const Size& a, Int b) {
  Polynomial whole;
  Polynomial rest;
  Int constant = 0;
  for (const auto& [monomial, coefficient] : SizeAlgebra::unpack(a)) {
    if (monomial.empty()) {
      whole[monomial] = floor_div(coefficient, b);
      constant = (coefficient % b + b) % b;
    } else if (coefficient % b == 0) {
      whole[monomial] = coefficient / b;
    } else {
      rest[monomial] = coefficient;
    }
  }
  const Size outside = SizeAlgebra::pack(std::move(whole));
  const Size inside = SizeAlgebra::pack(std::move(rest));
  if (inside == 0) return outside;
  // (p//q + c)//b = (p + c*q)//(q*b), which keeps a chain of strided layers one division deep.
  const std::optional<Atom> inner = sole_atom(inside);
  if (inner && inner->kind == Atom::Kind::floor_divide && inner->b.known() &&
      inner->b.value() < (Int{1} << 31) / b) {
    return outside + floor_divide(inner->a + inner->b * constant, inner->b * b);
  }
  return outside + from_atom({.kind = Atom::Kind::floor_divide, .a = inside + constant, .b = b});
}

Size extremum(Atom::Kind kind, const Size& a, const Size& b) {
  const bool smaller = kind == Atom::Kind::minimum;
  if (a.known() && b.known())
    return SizeTrace::apply(smaller ? Step::minimum : Step::maximum, a, b);
  if (SizeAlgebra::never_negative(a - b)) return smaller ? b : a;
  if (SizeAlgebra::never_negative(b - a)) return smaller ? a : b;
  const bool in_order = std::is_lt(SizeAlgebra::compare(a, b));
  return from_atom({.kind = kind, .a = in_order ? a : b, .b = in_order ? b : a});
}

Size substitute_atom(const Atom& atom, const Bindings& values, SizeAlgebra::Substituted& done) {
  if (atom.kind == Atom::Kind::name) {
    const auto found = values.find(atom.name);
    return found == values.end() ? Size(atom.name) : Size(found->second);
  }
  const Size a = SizeAlgebra::substitute(atom.a, values, done);
  const Size b = SizeAlgebra::substitute(atom.b, values, done);
  return atom.kind == Atom::Kind::floor_divide ? floor_divide(a, b) : extremum(atom.kind, a, b);
}

constexpr int kPrintedDepth = 3;

std::string format_size(const Size& size, int depth);

std::string format_atom(const Atom& atom, bool is_factor, int depth) {
  if (atom.kind == Atom::Kind::name) return atom.name;
  const std::string a = format_size(atom.a, depth + 1);
  const std::string b = format_size(atom.b, depth + 1);
  if (atom.kind == Atom::Kind::minimum) return text("min({}, {})", a, b);
  if (atom.kind == Atom::Kind::maximum) return text("max({}, {})", a, b);
  const auto bracketed = [](const Size& size, const std::string& printed) {
    return size.known() || size.name() ? printed : text("({})", printed);
  };
  const std::string quotient = text("{}//{}", bracketed(atom.a, a), bracketed(atom.b, b));
  return is_factor ? text("({})", quotient) : quotient;
}

std::string format_size(const Size& size, int depth) {
  if (size.known()) return std::to_string(SizeTrace::peek(size));
  if (depth > kPrintedDepth && !size.name()) return "...";
  const Polynomial polynomial = SizeAlgebra::unpack(size);
  std::vector<std::pair<Monomial, Int>> terms(polynomial.begin(), polynomial.end());
  if (terms.front().first.empty()) std::rotate(terms.begin(), terms.begin() + 1, terms.end());
  std::string result;
  for (const auto& [monomial, coefficient] : terms) {
    const bool negative = coefficient < 0;
    const bool leading_minus = negative && result.empty();
    if (!result.empty()) result += negative ? " - " : " + ";
    if (leading_minus) result += '-';
    const std::string magnitude = std::to_string(coefficient).substr(negative ? 1 : 0);
    std::vector<std::string> factors;
    if (magnitude != "1" || monomial.empty()) factors.push_back(magnitude);
    const bool is_factor = leading_minus || factors.size() + monomial.size() > 1;
    for (const Atom& atom : monomial) factors.push_back(format_atom(atom, is_factor, depth));
    result += join(factors, "*");
  }
  return result;
}

}  // namespace

Size::Size(std::string name) {
  if (name.empty()) fail<ShapeError>("a size's name cannot be empty");
  *this = from_atom({.kind = Atom::Kind::name, .name = std::move(name)});
}

Size Size::unknown() {
  static std::atomic<Int> count = 0;
  return text("?{}", ++count);
}

Int Size::value() const {
  if (!known()) fail<ShapeError>("the size {} is not known", *this);
  if (SizeTrace::is_traced(*this)) SizeTrace::apply(Step::equal, *this, constant_);
  return constant_;
}

std::optional<std::string> Size::name() const {
  if (known()) return {};
  const std::optional<Atom> atom = sole_atom(*this);
  if (!atom || atom->kind != Atom::Kind::name) return {};
  return atom->name;
}

Size SizeAlgebra::substitute(const Size& size, const Bindings& values, Substituted& done) {
  if (size.known()) return size;
  if (const auto found = done.find(size.terms_.get()); found != done.end()) return found->second;
  Size total = 0;
  for (const auto& [monomial, coefficient] : size.terms_->polynomial) {
    Size term = coefficient;
    for (const Atom& atom : monomial) term = term * substitute_atom(atom, values, done);
    total = total + term;
  }
  return done[size.terms_.get()] = total;
}

Size Size::substitute(const Bindings& values) const {
  SizeAlgebra::Substituted done;
  return SizeAlgebra::substitute(*this, values, done);
}

SizeStep last_step(const Size& size) {
  using Kind = SizeStep::Kind;
  const Polynomial terms = SizeAlgebra::unpack(size);
  const auto& [monomial, coefficient] = *terms.begin();
  if (terms.size() > 1) {
    const Size first = SizeAlgebra::pack({*terms.begin()});
    return {Kind::add, size - first, first};
  }
  if (coefficient != 1) return {Kind::multiply, SizeAlgebra::pack({{monomial, 1}}), coefficient};
  const Atom& atom = monomial.front();
  if (monomial.size() > 1) {
    const Monomial rest(monomial.begin() + 1, monomial.end());
    return {Kind::multiply, from_atom(atom), SizeAlgebra::pack({{rest, 1}})};
  }
  if (atom.kind == Atom::Kind::floor_divide) return {Kind::floor_divide, atom.a, atom.b};
  return {atom.kind == Atom::Kind::minimum ? Kind::minimum : Kind::maximum, atom.a, atom.b};
}

bool Size::operator==(const Size& other) const {
  if (!known() || !other.known()) return std::is_eq(SizeAlgebra::compare(*this, other));
  if (origin_ != other.origin_) SizeTrace::apply(Step::equal, *this, other);
  return constant_ == other.constant_;
}

Size operator+(const Size& a, const Size& b) {
  if (a.known() && b.known()) return SizeTrace::apply(Step::add, a, b);
  Polynomial sum = SizeAlgebra::unpack(a);
  for (const auto& [monomial, coefficient] : SizeAlgebra::unpack(b)) {
    sum[monomial] = checked_add(sum[monomial], coefficient);
  }
  return SizeAlgebra::pack(std::move(sum));
}

Size operator-(const Size& a) { return a * -1; }
Size operator-(const Size& a, const Size& b) { return a + -b; }

Size operator*(const Size& a, const Size& b) {
  if (a.known() && b.known()) return SizeTrace::apply(Step::multiply, a, b);
  Polynomial result;
  const Polynomial right = SizeAlgebra::unpack(b);
  for (const auto& [x, p] : SizeAlgebra::unpack(a)) {
    for (const auto& [y, q] : right) {
      Monomial both;
      std::merge(x.begin(), x.end(), y.begin(), y.end(), std::back_inserter(both));
      result[both] = checked_add(result[both], checked_multiply(p, q));
    }
  }
  return SizeAlgebra::pack(std::move(result));
}

Size floor_divide(const Size& a, const Size& b) {
  if (b == 0) fail<ShapeError>("the size {} is divided by zero", a);
  if (provably_less(b, 0)) return floor_divide(-a, -b);
  if (a.known() && b.known()) return SizeTrace::apply(Step::floor_divide, a, b);
  if (b.known()) return divide_by_constant(a, b.value());
  if (a == b) return 1;
  if (const std::optional<Size> quotient = exact_quotient(a, b)) return *quotient;
  return from_atom({.kind = Atom::Kind::floor_divide, .a = a, .b = b});
}

Size minimum(const Size& a, const Size& b) { return extremum(Atom::Kind::minimum, a, b); }
Size maximum(const Size& a, const Size& b) { return extremum(Atom::Kind::maximum, a, b); }

std::string to_string(const Size& size) { return format_size(size, 0); }

std::string to_string(const Shape& shape) { return text("[{}]", join(shape)); }
std::string to_string(const Extents& extents) { return text("[{}]", join(extents)); }

Size element_count(const Shape& shape) {
  // The passes ask for this all the time, and nearly always of plain numbers.
  Int count = 1;
  const auto multiplies = [&](const Size& size) {
    return is_constant(size) && !__builtin_mul_overflow(count, SizeTrace::peek(size), &count);
  };
  if (std::ranges::all_of(shape, multiplies)) return count;
  return std::accumulate(shape.begin(), shape.end(), Size(1), std::multiplies{});
}

Shape to_shape(const Extents& extents) { return {extents.begin(), extents.end()}; }

Extents to_extents(const Shape& shape) {
  Extents extents(shape.size());
  std::ranges::transform(shape, extents.begin(), &Size::value);
  return extents;
}

}  // namespace faltung
