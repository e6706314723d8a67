#include "cpu/column_sums.h"

#include "functions/norm.h"

namespace faltung::cpu {
namespace {

// The most terms that are added one after another. So many cache lines also stay in L1 between the
// two passes of a Moments.
constexpr Int kMostTerms = 256;

/// The partial sums of one task at one outer position. A row for each result follows it.
struct alignas(64) Slot {
  Int outer, rows;
  Run columns;

  float* sums() { return reinterpret_cast<float*>(this + 1); }
};

std::optional<VectorProgram> summing_program(const Node& node) {
  const Expr joint = make(JointRegion::of(node).value(), node.inputs);
  const PlacedRegion placed = PlacedRegion::of(joint.node(), {}).value();
  return placed.stores[0].strides.back() == 1 ? VectorProgram::of(placed) : std::nullopt;
}

}  // namespace

ColumnSums::ColumnSums(const Node& node, Int tasks, Int span)
    : n_(summed_run(node).value()),
      tasks_(tasks),
      slots_(std::min(n_.outer, ceil_div(span - 1, n_.length) + 1)) {
  if (!as<Moments>(node)) {
    program_ = summing_program(node).value();
    results_ = element_count(node.type.shape).value() / (n_.outer * n_.inner);
  }
  slot_bytes_ = Int{sizeof(Slot)} + bytes_for<float>(results_ * n_.inner);
}

ColumnSums::Task ColumnSums::start(Int task, std::span<const Address> in, Address scratch,
                                   Run columns) const {
  const Address first = scratch + task * slots_ * slot_bytes_;
  for (Int i = 0; i < slots_; ++i) *(first + i * slot_bytes_).as<Slot>() = {0, 0, columns};
  return {*this, in, first, columns};
}

void ColumnSums::Task::add(Run rows) {
  const auto [outers, length, inner] = sums_.n_;
  while (rows.first < rows.end) {
    const Int outer = rows.first / length;
    if (const Slot* last = slot_.as<Slot>(); last->rows > 0 && last->outer != outer)
      slot_ = slot_ + sums_.slot_bytes_;
    Slot& slot = *slot_.as<Slot>();
    // The vector machine keeps several sums for each of a few columns.
    const Int most = kMostTerms * (sums_.program_ ? ceil_div(kMostTerms, inner) : 1);
    const Int count = std::min({most, rows.end - rows.first, (outer + 1) * length - rows.first});
    const Run first{rows.first * inner + columns_.first, rows.first * inner + columns_.end};
    if (sums_.program_) {
      if (slot.rows == 0) std::fill_n(slot.sums(), sums_.results_ * inner, 0.0F);
      sums_.program_->run({in_, {slot.sums()}, {}}, {first, count, inner});
    } else {
      float* sums = slot.sums() + columns_.first;
      sums_.norm_.moments(in_[0].as<const float>() + first.first, count, inner,
                          first.end - first.first, slot.rows, sums, sums + inner);
    }
    slot.outer = outer;
    slot.rows += count;
    rows.first += count;
  }
}

void ColumnSums::join_columns(Address scratch, float* y, Int first, Int end) const {
  const Int width = end - first;
  std::vector<double> totals(results_ * n_.outer * width);
  // Calls f(slot, column, total of the first result) for every partial sum.
  const auto for_each = [&](const auto& f) {
    for (Int i = 0; i < tasks_ * slots_; ++i) {
      Slot& slot = *(scratch + i * slot_bytes_).as<Slot>();
      if (slot.rows > 0) {
        f(slot, std::max(first, slot.columns.first), std::min(end, slot.columns.end),
          totals.data() + slot.outer * width);
      }
    }
  };
  const Int next = n_.outer * width;
  for_each([&](Slot& slot, Int from, Int to, double* total) {
    for (Int k = 0; k < results_; ++k) {
      for (Int j = from; j < to; ++j) total[k * next + j - first] += slot.sums()[k * n_.inner + j];
    }
  });
  if (!program_) {
    for_each([&](Slot& slot, Int from, Int to, double* total) {
      const double share = static_cast<double>(slot.rows) / static_cast<double>(n_.length);
      const double inverse = 1 / static_cast<double>(slot.rows);
      for (Int j = from; j < to; ++j) {
        const double excess = slot.sums()[j] - share * total[j - first];
        total[next + j - first] += excess * excess * inverse;
      }
    });
  }
  for (Int i = 0; i < results_ * n_.outer; ++i) {
    for (Int j = 0; j < width; ++j)
      y[i * n_.inner + first + j] = static_cast<float>(totals[i * width + j]);
  }
}

void ColumnSums::join(const Threads& threads, Address scratch, float* y) const {
  constexpr Int kLine = 16;
  threads.for_runs(ceil_div(n_.inner, kLine), kLine * results_ * tasks_, [&](Int first, Int end) {
    join_columns(scratch, y, first * kLine, std::min(n_.inner, end * kLine));
  });
}

LayerReduction::LayerReduction(const Node& whole, Int tasks, Int span)
    : ColumnSums(as<FusedLayer>(whole)->parts(whole.inputs).reduction.node(), tasks, span),
      op_(*as<FusedLayer>(whole)) {}

std::vector<Address> LayerReduction::operands(const Launch& launch) const {
  std::vector<Address> in(launch.in.begin() + static_cast<Int>(op_.first_reduction_operand()),
                          launch.in.end());
  in.insert(in.begin() + static_cast<Int>(op_.reduced_operand), launch.out);
  return in;
}

void LayerReduction::finish(const Threads& threads, const Launch& launch) const {
  join(threads, launch.scratch, launch.out.as<float>() + elements());
}

bool suits_column_sums(const Node& node) {
  // With fewer rows, the partial sums would be about as large as the array.
  constexpr Int kFewestRows = 32;
  if (node.type.dtype != DType::float32 || !(as<Reduce>(node) || region_of(node))) return false;
  if (!std::ranges::all_of(node.inputs, [](const Expr& x) { return is_constant(elements(x)); }))
    return false;
  const std::optional<AroundAxis> n = summed_run(node);
  return n && n->length >= kFewestRows && n->inner >= 4 && summing_program(node);
}

Kernel column_sums_kernel(const Request& request) {
  const AroundAxis n = summed_run(request.node).value();
  // Wide rows are cut too, so that few of them still give every thread a task.
  constexpr Int kMostColumns = 2048, kFewestRows = 64;
  const Int across = ceil_div(n.inner, kMostColumns);
  const Int width = round_up(ceil_div(n.inner, across), 16);
  const Int down = ceil_div(n.length, std::max(kFewestRows, 4 * Threads::kTaskElements / width));
  const Int tasks = n.outer * down * across;
  const auto sums = std::make_shared<const ColumnSums>(request.node, tasks, 1);
  return {.run =
              [=, threads = request.threads](const Launch& launch) {
                threads.for_each(tasks, [&](Int task, int /*worker*/) {
                  const Int column = task % across * width;
                  const Int block = task / across;
                  sums->start(task, launch.in, launch.scratch,
                              {column, std::min(n.inner, column + width)})
                      .add({block * n.length / down, (block + 1) * n.length / down});
                });
                sums->join(threads, launch.scratch, launch.out.as<float>());
              },
          .scratch_bytes = sums->scratch_bytes()};
}

}  // namespace faltung::cpu
