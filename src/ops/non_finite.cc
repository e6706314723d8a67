#include "ops/non_finite.h"

#include <cmath>

#include "graph/device_memory.h"
#include "graph/walk.h"
#include "ops/leaves.h"
#include "ops/warning.h"

namespace faltung {
namespace {

std::optional<Finding> find_in(const std::string& kind, const Expr& leaf, const Tensor& value,
                               bool only_nan) {
  if (!is_float(value.dtype())) return {};
  const auto search = [&]<class T>(std::span<const T> all) -> std::optional<Finding> {
    const auto is_bad = [&](T x) { return only_nan ? std::isnan(x) : !std::isfinite(x); };
    const auto found = std::ranges::find_if(all, is_bad);
    if (found == all.end()) return {};
    const Extents index = unravel(found - all.begin(), value.shape());
    const std::string name = leaf.name().empty() ? to_string(leaf) : text("\"{}\"", leaf.name());
    return Finding{.kind = kind,
                   .name = leaf.name(),
                   .node = leaf.name(),
                   .index = index,
                   .actual = *found,
                   .expected = *found,
                   .message = text("the {} {} holds {} at {} (not finite: {} of {})", kind, name,
                                   std::isnan(*found) ? "NaN" : text("{}", *found), index,
                                   std::ranges::count_if(all, is_bad), all.size())};
  };
  const Tensor host = on_host(value);
  if (host.dtype() == DType::float64) return search(host.values<double>());
  const Tensor floats = host.astype(DType::float32);
  return search(floats.values<float>());
}

}  // namespace

Extents unravel(Int position, const Extents& shape) {
  Extents index(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; position /= shape[axis])
    index[axis] = position % shape[axis];
  return index;
}

std::optional<Finding> find_non_finite(const std::string& kind, const Expr& leaf,
                                       const Tensor& value) {
  return find_in(kind, leaf, value, false);
}

std::optional<Finding> find_non_finite_weight(const Exprs& outputs, bool in_any_constant) {
  for (const Expr& x : topological_order(outputs)) {
    if (!is_stored(x.node()) || (as<Literal>(x) && !in_any_constant)) continue;
    const bool is_weight = is_parameter(x);
    if (auto found = find_in(is_weight ? "weight" : "constant", x, stored_value(x.node()),
                             !is_weight && !in_any_constant))
      return found;
  }
  return {};
}

void warn_of_non_finite(const std::string& file, const Exprs& saved) {
  if (const std::optional<Finding> found = find_non_finite_weight(saved))
    warn(text("{}: {}", file, found->message));
}

}  // namespace faltung
