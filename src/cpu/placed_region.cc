#include "cpu/placed_region.h"

#include "cpu/copy.h"

namespace faltung::cpu {
namespace {

using Access = PlacedRegion::Access;

/// Changes an access to a compact array into one to rows that lie `pitch` apart. False if some axis
/// walks from one row into the next.
bool spread_rows(Access& access, const Extents& shape, Int width, Int pitch) {
  if (width == 0) return false;
  Int column = access.offset % width;
  access.offset = access.offset / width * pitch + column;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    Int& stride = access.strides[axis];
    if (stride % width == 0) {
      stride = stride / width * pitch;
    } else if (shape[axis] > 1) {
      if (stride < 0) return false;
      column += stride * (shape[axis] - 1);
    }
  }
  return column < width;
}

void merge_all_axes(PlacedRegion& placed) {
  std::vector<Access*> arrays;
  std::vector<Extents> strides;
  for (std::vector<Access>* list : {&placed.loads, &placed.stores}) {
    for (Access& array : *list) strides.push_back(arrays.emplace_back(&array)->strides);
  }
  merge_axes(placed.shape, strides);
  while (placed.shape.size() < 2) {
    for (Extents& s : strides) s.insert(s.begin(), s.empty() ? 1 : s[0] * placed.shape[0]);
    placed.shape.insert(placed.shape.begin(), 1);
  }
  for (std::size_t k = 0; k < arrays.size(); ++k) arrays[k]->strides = strides[k];
}

}  // namespace

std::optional<PlacedRegion> PlacedRegion::of(const Node& node, const Placement& placement) {
  const Region* region = region_of(node);
  const auto* fused = as<WithEpilogue>(node);
  if (fused != nullptr && fused->program) region = &*fused->program;
  if (region == nullptr) return {};

  PlacedRegion placed{region->shape, {}, region->code, {}, {}};
  const auto* joint = as<JointRegion>(node);
  if (joint != nullptr) {
    placed.results = joint->results;
    placed.sums = joint->reduce.has_value();
  } else if (!as<ReducedRegion>(node)) {
    placed.results = {region->last_register()};
  }
  const auto add = [&](std::vector<Access>& list, int operand, const Strided& view) {
    const bool is_result = operand == Access::kResult;
    const Type& type = is_result ? node.type : node.inputs[operand].node().type;
    Access& access = list.emplace_back(operand, type.dtype, view.offset, view.strides);
    const Int pitch = is_result ? placement.pitch : placement.pitch_of(operand);
    return pitch == 0 || spread_rows(access, placed.shape, type.shape.back().value(), pitch);
  };
  for (int i = 0; i < std::ssize(region->loads); ++i) {
    int operand = i;
    // An epilogue's first load is the product, which it then replaces.
    if (fused != nullptr)
      operand = i == 0 ? Access::kResult : static_cast<int>(fused->first_program_operand()) + i - 1;
    if (!add(placed.loads, operand, region->loads[i])) return {};
  }
  Strided store = Strided::compact(region->shape);
  Int each = product(store.shape);
  if (placed.sums) {
    const int last = joint->reduce->axes.back();
    each = store.strides[last];
    std::fill_n(store.strides.begin(), last + 1, 0);
  }
  for (int k = 0; k < std::ssize(placed.results); ++k, store.offset += each) {
    if (!add(placed.stores, Access::kResult, store)) return {};
    placed.stores[k].part = k;
  }
  merge_all_axes(placed);
  return placed;
}

}  // namespace faltung::cpu
