// A node as a list of commands for a GPU. It is plain data, which takes no driver to make.
#pragma once

#include <faltung/conv.h>

#include "gpu/driver.h"
#include "graph/node.h"

namespace faltung::gpu {

/// A place in the memory of one step.
struct Ref {
  enum class Kind : std::uint8_t { operand, result, scratch, fault };
  Kind kind;
  std::size_t index = 0;
  Int offset = 0;

  static Ref operand(std::size_t i) { return {Kind::operand, i}; }
  static Ref result() { return {Kind::result}; }
  /// The place so many elements further on.
  Ref at(Int elements, DType dtype) const {
    return {kind, index, offset + elements * item_size(dtype)};
  }
  bool operator==(const Ref&) const = default;
};

/// Where a kernel reports an index that is out of range. The call fails when it has ended.
struct Fault {
  std::int32_t raised, step;
  Int index, size, is_class_id;
};
/// The argument that tells a kernel what to write in Fault::step.
struct StepNumber {};

/// The number of items in a work-group, where the kernel's own limit allows so many.
constexpr Int kGroupSize = 256;
/// The number of items whose loads a GPU combines, if they are adjacent in memory.
constexpr Int kWarp = 32;

/// One launch of a generated kernel.
struct Dispatch {
  enum class Tiling : std::uint8_t {
    wide,  ///< an item for each row and column, in work-groups that are wide if that wastes little
    square,  ///< the same, for a kernel that reads along rows and writes along columns
    groups,  ///< a work-group for each row and column, of any width
    line,    ///< an item for each column of the one row, in work-groups as wide as they can be
  };
  std::string name, source;
  std::vector<std::variant<Ref, StepNumber, std::int32_t, Int>> arguments;
  Int columns, rows;
  Tiling tiling;
};

struct Product {
  Gemm gemm;
  Ref a, b, c;
};

using Command = std::variant<Dispatch, Product>;

struct CommandList {
  Target target;
  /// No index in its kernels is larger.
  Int reach = 0;
  Factors factors = Factors::exact;
  std::vector<Command> commands{};
  Int scratch_bytes = 0;
  /// How much of the scratch is in use. Setting it back frees what was taken since.
  Int scratch_used = 0;
  /// Whether a generated kernel stands in for the driver's product.
  bool has_own_product = false;

  Ref scratch(Int elements, DType dtype) {
    // The strictest alignment that drivers ask of a sub-buffer.
    constexpr Int kAlignment = 512;
    const Ref start{Ref::Kind::scratch, 0, round_up(scratch_used, kAlignment)};
    scratch_used = start.at(elements, dtype).offset;
    scratch_bytes = std::max(scratch_bytes, scratch_used);
    reach = std::max(reach, elements);
    return start;
  }
};

/// What runs for one node.
struct Lowered {
  CommandList list;
  std::optional<Algorithm> algorithm{};
  std::string detail{};
  /// If this has commands, they make the form in which the second operand is read. Their operand is
  /// the plain form, and they have no scratch.
  CommandList packing{};
  Int packed_bytes = 0;

  /// Starts the packing, whose result has so many elements.
  CommandList& pack(Int elements, DType dtype) {
    packed_bytes = elements * item_size(dtype);
    list.reach = std::max(list.reach, elements);
    return packing = {list.target, list.reach};
  }
};

}  // namespace faltung::gpu
