// Records how a graph's sizes come from those of its inputs, so that the graph can serve other
// sizes without being built again.
//
// A traced size is an ordinary known size that also remembers its origin. While a trace records,
// it notes all arithmetic on such sizes. It also notes each answer that was given about one, as a
// guard: whether it equals another, whether it is negative, or its very value. For other inputs, if
// every guard gives the same answer, the same code would build the same graph.
//
// So no code can go wrong by ignoring all this. But code that calls value() on a traced size, as
// count() does, ties the graph to that size. Comparing Sizes keeps it free.
#pragma once

#include <optional>

#include "graph/flat_map.h"
#include "graph/indexing.h"

namespace faltung {

class SizeTrace {
 public:
  // clang-format off
  enum class Step : std::uint8_t {
    input, constant, add, multiply, floor_divide, minimum, maximum,
    equal, less,  ///< the guards
  };
  // clang-format on

  /// Records on this thread for as long as it lives. Afterwards, traced sizes are plain ones.
  class Recording {
   public:
    explicit Recording(SizeTrace& trace);
    ~Recording();
    Recording(const Recording&) = delete;
    Recording& operator=(const Recording&) = delete;

   private:
    SizeTrace* outer_;
  };

  /// The next input.
  Size input(Int value);
  /// The value of every step at other inputs; nothing if a guard fails.
  std::optional<Extents> replay(std::span<const Int> inputs) const;
  bool holds(const Size& size) const { return size.origin_ >> kIndexBits == id_; }
  /// What a size is in that replay.
  Size in_replay(const Size& size, const Extents& values) const {
    return holds(size) ? values[size.origin_ & kIndexMask] : size;
  }

  /// Whether a trace that is recording holds it.
  static bool is_traced(const Size& size) { return size.origin_ != 0 && is_recorded(size); }
  /// The value of a known size, with no guard. Only for a message or a hash.
  static Int peek(const Size& size) { return size.constant_; }
  /// The result of a step on two known sizes. A ShapeError if it overflows.
  static Size apply(Step step, const Size& a, const Size& b);

 private:
  static constexpr unsigned kIndexBits = 24;
  static constexpr std::uint64_t kIndexMask = (1U << kIndexBits) - 1;

  struct Entry {
    Step step;
    std::uint64_t a, b;
    Int value;
  };

  static std::uint64_t new_id();
  static bool is_recorded(const Size& size);
  std::uint64_t index_of(const Size& size);
  std::uint64_t add(const Entry& entry);
  Size size_at(std::uint64_t index) const;

  std::uint64_t id_ = new_id();
  std::vector<Entry> entries_;
  /// Where each constant is, and each other step, so that none is recorded twice.
  FlatMap<Int, std::uint64_t> constants_;
  FlatMap<std::uint64_t, std::uint64_t> steps_;
};

/// Whether the size is a number, and the same one whatever the inputs are.
inline bool is_constant(const Size& size) { return size.known() && !SizeTrace::is_traced(size); }

/// Whether both are known, and a < b.
inline bool provably_less(const Size& a, const Size& b) {
  return a.known() && b.known() &&
         SizeTrace::peek(SizeTrace::apply(SizeTrace::Step::less, a, b)) != 0;
}

}  // namespace faltung
