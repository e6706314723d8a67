#include "cpu/region.h"

#include "cpu/copy.h"

namespace faltung::cpu {
namespace {

bool is_compact(const PlacedRegion::Access& array, const Extents& shape) {
  return array.strides == compact_strides(shape);
}

Kernel copy_kernel(const Request& request, const PlacedRegion& placed) {
  const PlacedRegion::Access& load = placed.loads[0];
  const StridedCopy copy(item_size(load.dtype), placed.shape, load.strides,
                         placed.stores[0].strides);
  return {[=, threads = request.threads](const Launch& launch) {
    copy(threads, load.address(launch).as<std::byte>(), launch.out.as<std::byte>());
  }};
}

}  // namespace

RegionRunner::RegionRunner(const PlacedRegion& placed) : vectors_(VectorProgram::of(placed)) {
  const bool is_pitched = !placed.stores.empty() && !is_compact(placed.stores[0], placed.shape);
  if (vectors_ && (vectors_->fills_vectors() || is_pitched)) return;
  if (is_pitched) bug("strips store only compact results");
  vectors_.reset();
  strips_ = Program::of(placed);
}

bool region_takes(const Node& node, const Placement& placement) {
  if (region_of(node) == nullptr && !epilogue_of(node).program) return true;
  const std::optional<PlacedRegion> placed = PlacedRegion::of(node, placement);
  return placed && (placement.pitch == 0 || placed->code.empty() || VectorProgram::of(*placed));
}

Kernel region_kernel(const Request& request) {
  const PlacedRegion placed = PlacedRegion::of(request.node, request.placement).value();
  if (placed.code.empty()) return copy_kernel(request, placed);

  const Threads& threads = request.threads;
  const auto runner = std::make_shared<const RegionRunner>(placed);
  const Int total = product(placed.shape);
  // Longer runs on large arrays, to spread the cost of starting one.
  const Int wanted = Threads::kTaskElements *
                     std::clamp<Int>(total / (16 * Threads::kTaskElements * threads.count()), 1, 8);
  // The vector machine takes eight rows at a time.
  const Int band = 8 * placed.shape.back();
  const Int run = band <= wanted ? wanted / band * band : wanted;
  const Int tasks = ceil_div(total, run);
  const Int each = runner->scratch_bytes();
  const auto compute = [=](const Launch& launch, Run part) {
    runner->run(launch, launch.scratch, [&](const auto& f) { f(Runs{part}); });
  };
  RowKernel row_kernel{.reads_in_order = {},
                       .cover = std::identity(),
                       .reads = std::identity(),
                       .run = compute,
                       .scratch_bytes = each};
  for (const PlacedRegion::Access& load : placed.loads)
    row_kernel.reads_in_order.push_back(is_compact(load, placed.shape) && load.offset == 0);
  std::vector<std::size_t> overwrites;
  for (std::size_t i = 0; i < placed.loads.size() && placed.results.size() == 1; ++i) {
    if (row_kernel.reads_in_order[i] && placed.loads[i].dtype == request.dtype())
      overwrites.push_back(i);
  }
  return {.run =
              [=](const Launch& launch) {
                threads.for_each(tasks, [&](Int task, int worker) {
                  compute({launch.in, launch.out, launch.scratch + worker * each, launch.parts},
                          {task * run, std::min(total, (task + 1) * run)});
                });
              },
          .scratch_bytes = each * std::min<Int>(tasks, threads.count()),
          .row_kernel = placed.results.size() == 1 ? std::optional(row_kernel) : std::nullopt,
          .overwrites = overwrites};
}

}  // namespace faltung::cpu
