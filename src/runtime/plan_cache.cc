#include "runtime/plan_cache.h"

#include <set>

namespace faltung {
namespace {

/// By default, the plans may take this much beyond twice the largest call's. So two sizes can
/// always take turns, however large their weights are.
constexpr Int kSpareBytes = 128 << 20;

/// A small plan is quick to compile again, so thousands of them are not worth their memory. Each
/// counts for at least this much.
Int surcharge_of(const Specialization& plan) {
  const Int least = plan.is_stage ? 128 << 10 : 1 << 20;
  return std::max<Int>(least - plan.footprint.own, 0);
}

Int last_use(const Specialization& plan) { return std::atomic_ref(plan.used); }

}  // namespace

void PlanCache::touch(const Specialization& plan) { std::atomic_ref(plan.used) = ++clock_; }

std::pair<PlanPtr, bool> PlanCache::get(const std::string& key,
                                        const std::function<Specialization()>& compile) {
  while (true) {
    std::shared_ptr<Entry> entry;
    {
      const auto all = contents_.lock();
      std::shared_ptr<Entry>& slot = all->entries[key];
      if (!slot) slot = std::make_shared<Entry>();
      if (slot->plan) {
        touch(*slot->plan);
        return {slot->plan, false};
      }
      entry = slot;
    }
    entry->compiling.lock_interruptibly();
    const std::scoped_lock compiling(std::adopt_lock, entry->compiling);
    {
      // The thread that was waited for has compiled it, or has failed and removed the entry.
      const auto all = contents_.lock();
      const auto found = all->entries.find(key);
      if (entry->plan || found == all->entries.end() || found->second != entry) continue;
    }
    try {
      Specialization made = compile();
      if (made.executable) made.footprint = made.executable->footprint();
      made.footprint.add_graph(made.graph.outputs);
      made.footprint.own += std::ssize(key);
      touch(made);
      const auto plan = std::make_shared<const Specialization>(std::move(made));
      const auto all = contents_.lock();
      all->held.add(plan->footprint);
      all->surcharge += surcharge_of(*plan);
      entry->plan = plan;
      all->entries[key] = entry;
      return {plan, true};
    } catch (...) {
      contents_.lock()->entries.erase(key);
      throw;
    }
  }
}

void PlanCache::trim(std::span<const PlanPtr> in_use, std::optional<Int> limit) {
  std::set<const Specialization*> spared;
  FootprintSum call;
  Int surcharge = 0;
  for (const PlanPtr& plan : in_use) {
    if (!spared.insert(plan.get()).second) continue;
    call.add(plan->footprint);
    surcharge += surcharge_of(*plan);
  }
  // Declared before the lock, so that they are freed after it is released.
  std::vector<PlanPtr> dropped;
  const auto all = contents_.lock();
  all->largest_call = std::max(all->largest_call, call.bytes() + surcharge);
  const auto is_over = [&] {
    return all->held.bytes() + all->surcharge > limit.value_or(kSpareBytes + 2 * all->largest_call);
  };
  if (!is_over()) return;

  std::vector<std::pair<Int, const std::string*>> by_age;
  for (const auto& [key, entry] : all->entries) {
    if (entry->plan && !spared.contains(entry->plan.get()))
      by_age.emplace_back(last_use(*entry->plan), &key);
  }
  std::ranges::sort(by_age);
  for (auto oldest = by_age.begin(); oldest != by_age.end() && is_over(); ++oldest) {
    const auto entry = all->entries.find(*oldest->second);
    const Specialization& plan = *dropped.emplace_back(entry->second->plan);
    all->held.remove(plan.footprint);
    all->surcharge -= surcharge_of(plan);
    all->entries.erase(entry);
  }
}

std::vector<PlanPtr> PlanCache::plans() {
  std::vector<std::pair<Int, PlanPtr>> by_age;
  {
    const auto all = contents_.lock();
    for (const auto& [key, entry] : all->entries) {
      if (entry->plan) by_age.emplace_back(last_use(*entry->plan), entry->plan);
    }
  }
  std::ranges::sort(by_age, std::greater());
  std::vector<PlanPtr> result;
  for (auto& [time, plan] : by_age) result.push_back(std::move(plan));
  return result;
}

Int PlanCache::bytes() { return contents_.lock()->held.bytes(); }

}  // namespace faltung
