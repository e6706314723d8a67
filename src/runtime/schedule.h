// An optimised graph as a list of kernels and the memory that each one reads and writes.
#pragma once

#include "runtime/device.h"
#include "runtime/executable.h"
#include "runtime/weights.h"

namespace faltung {

/// A place in one of the buffers of a call.
struct Place {
  enum class Kind : std::uint8_t { arena, argument, state, weight, result };
  Kind kind = Kind::arena;
  /// Which buffer of that kind.
  std::size_t index = 0;
  Int offset = 0;
  /// As in Placement.
  Int pitch = 0;
};

struct Schedule {
  struct Task {
    Expr node;
    Placement placement;
    Kernel kernel;
    std::vector<Place> in;
    Place out;
    Place scratch;
    /// Where the kernel's packing goes, if it has to be made at each call.
    std::optional<Place> packed;
    /// Whether it runs in bands as a part of the next task, and so is not launched itself.
    bool fused_into_next = false;
    /// Of a final update: where each of its results goes, instead of all to `out`.
    std::vector<Place> parts{};

    /// Runs it, given where its places lie. It may change `operands`.
    void launch(std::span<Address> operands, Address result, Address work, Address packing,
                std::span<const Address> results = {}) const;
  };

  std::vector<Task> tasks;
  /// Of each of the arena's segments.
  Extents arena_bytes;
  /// The fixed values that kernels read.
  std::vector<std::shared_ptr<Weight>> weights;
  /// The values that get new memory at each call, and where in it each output lies.
  Exprs results;
  std::vector<Place> outputs;
  /// How many tasks at the end are final updates, and how many results at the start are theirs.
  std::size_t final_tasks = 0, final_results = 0;
  /// The results that those may write over an old value, each with the number of its parameter.
  std::vector<std::pair<std::size_t, std::size_t>> overwrites;
};

/// A `frugal` one runs steps in bands and overwrites dead operands. In any other, every step's
/// operands and result are in memory, where they can be checked.
Schedule schedule(const Graph& graph, const DevicePtr& device, Math math, bool frugal);

/// Whether x lies in its operand's memory.
bool is_alias(const Expr& x);
/// Whether x is there before a call starts.
bool is_leaf(const Expr& x);
/// The node that holds the memory of x: x itself, unless it is a reshape or a part.
const Expr& storage_of(const Expr& x);
/// How many bytes into that memory x starts.
Int offset_of(const Expr& x);

}  // namespace faltung
