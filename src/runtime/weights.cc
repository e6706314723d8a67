#include "runtime/weights.h"

#include <unordered_map>

#include "graph/walk.h"
#include "runtime/plan.h"

namespace faltung {
namespace {

/// Bytes that two expressions share only if they compute the same from the same leaves.
std::string weight_key(const Expr& x) {
  Key key;
  NodeMap<std::size_t> numbers;
  for (const Expr& y : topological_order({x})) {
    key.add(y.node().op);
    key.add(y.node().inputs.size());
    for (const Expr& in : y.node().inputs) key.add(numbers.at(&in.node()));
    numbers.emplace(&y.node(), numbers.size());
  }
  return key.bytes;
}

}  // namespace

std::shared_ptr<Weight> Weight::shared(const Expr& source, const std::optional<Packing>& packing,
                                       const DevicePtr& device, Math math) {
  if (!packing && is_stored(source.node()) && &device->memory() == &DeviceMemory::host()) {
    return std::make_shared<Weight>(source, packing, device, math);
  }
  struct Living {
    std::unordered_map<std::string, std::weak_ptr<Weight>> weights;
    std::size_t sweep_at;
  };
  static auto& all = *new Cache<Living>;

  const std::string key =
      text("{} {} {} {}", device->name(), math, packing ? packing->format : "", weight_key(source));
  const auto access = all.lock();
  auto& [living, sweep_at] = *access;
  if (living.size() >= sweep_at) {
    std::erase_if(living, [](const auto& entry) { return entry.second.expired(); });
    sweep_at = 2 * living.size() + 64;
  }
  std::shared_ptr<Weight> weight = living[key].lock();
  if (!weight) living[key] = weight = std::make_shared<Weight>(source, packing, device, math);
  return weight;
}

Weight::Weight(Expr source, std::optional<Packing> packing, DevicePtr device, Math math)
    : source_(std::move(source)),
      packing_(std::move(packing)),
      device_(std::move(device)),
      math_(math) {
  for (const Expr& x : topological_order({source_})) {
    if (const auto* state = as<State>(x)) variables_.push_back(state->variable);
  }
}

bool Weight::is_source() const {
  return !packing_ && is_stored(source_.node()) && &device_->memory() == &DeviceMemory::host();
}

Tensor Weight::value() {
  if (is_source()) return compute();
  // Read first: an assignment during the computation then causes another, not a stale value.
  std::vector<Int> versions = versions_of(variables_);
  const auto is_current = [&](const auto& cached) {
    return cached->value && cached->versions == versions;
  };
  {
    const auto cached = cached_.lock();
    if (is_current(cached)) return cached->value;
    cached->value = {};
  }
  // Unlocked: a signal handler may run between its steps, and call a function that shares it.
  Tensor value = compute();
  const auto cached = cached_.lock();
  if (!is_current(cached)) *cached = {std::move(versions), std::move(value)};
  return cached->value;
}

Tensor Weight::compute() const {
  const auto* state = as<State>(source_);
  Tensor plain = state != nullptr ? state->variable->load() : stored_value(source_.node());
  plain = plain ? device_->memory().fetch(plain)
                : Plan::of_fixed(source_, device_, math_).run({}, nullptr)[0];
  if (!packing_) return plain;
  const Tensor packed = device_->allocate(DType::uint8, {packing_->bytes});
  device_->execute([&] { packing_->run(Address::of(plain), Address::of(packed)); });
  return packed;
}

Int Weight::bytes() const {
  if (is_source()) return 0;
  return packing_ ? packing_->bytes : faltung::bytes(source_);
}

void WeightLists::keep(const void* plan, WeightList list, const std::vector<Int>& versions) {
  const Int newest = versions.empty() ? 0 : std::ranges::max(versions);
  // Declared before the lock, so that they are freed after it is released.
  std::map<const void*, WeightList> old;
  const auto all = contents_.lock();
  if (newest > all->newest_version) old.swap(all->lists);
  all->newest_version = std::max(all->newest_version, newest);
  all->lists[plan] = std::move(list);
}

void WeightLists::forget(const void* plan) { contents_.lock()->lists.erase(plan); }

std::vector<Int> versions_of(const std::vector<std::shared_ptr<Variable>>& variables) {
  std::vector<Int> versions(variables.size());
  std::ranges::transform(variables, versions.begin(), &Variable::version);
  return versions;
}

}  // namespace faltung
