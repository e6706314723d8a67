#include "graph/size_trace.h"

#include <atomic>

namespace faltung {
namespace {

thread_local SizeTrace* recording = nullptr;

/// Nothing if it has no result in 64 bits.
std::optional<Int> compute(SizeTrace::Step step, Int a, Int b) {
  using enum SizeTrace::Step;
  Int result = 0;
  switch (step) {
    case add: return __builtin_add_overflow(a, b, &result) ? std::nullopt : std::optional(result);
    case multiply:
      return __builtin_mul_overflow(a, b, &result) ? std::nullopt : std::optional(result);
    case floor_divide: return b > 0 ? std::optional(floor_div(a, b)) : std::nullopt;
    case minimum: return std::min(a, b);
    case maximum: return std::max(a, b);
    case equal: return a == b ? 1 : 0;
    case less: return a < b ? 1 : 0;
    default: bug("an input or a constant has no operands");
  }
}

}  // namespace

SizeTrace::Recording::Recording(SizeTrace& trace) : outer_(std::exchange(recording, &trace)) {}
SizeTrace::Recording::~Recording() { recording = outer_; }

std::uint64_t SizeTrace::new_id() {
  static std::atomic<std::uint64_t> count = 0;
  return ++count;
}

bool SizeTrace::is_recorded(const Size& size) {
  return recording != nullptr && recording->holds(size);
}

std::uint64_t SizeTrace::add(const Entry& entry) {
  if (entries_.size() > kIndexMask) fail<ShapeError>("the graph computes too many sizes");
  entries_.push_back(entry);
  return entries_.size() - 1;
}

Size SizeTrace::size_at(std::uint64_t index) const {
  Size size = entries_[index].value;
  size.origin_ = id_ << kIndexBits | index;
  return size;
}

Size SizeTrace::input(Int value) { return size_at(add({Step::input, 0, 0, value})); }

std::uint64_t SizeTrace::index_of(const Size& size) {
  if (holds(size)) return size.origin_ & kIndexMask;
  const auto [index, is_new] = constants_.emplace(size.constant_);
  if (is_new) index = add({Step::constant, 0, 0, size.constant_});
  return index;
}

Size SizeTrace::apply(Step step, const Size& a, const Size& b) {
  const std::optional<Int> value = compute(step, a.constant_, b.constant_);
  if (!value) fail<ShapeError>("the size {} {} {} overflows", a, step == Step::add ? '+' : '*', b);
  if (!is_traced(a) && !is_traced(b)) return *value;
  const Entry entry{step, recording->index_of(a), recording->index_of(b), *value};
  const std::uint64_t key =
      (static_cast<std::uint64_t>(step) << kIndexBits | entry.a) << kIndexBits | entry.b;
  const auto [index, is_new] = recording->steps_.emplace(key);
  if (is_new) index = recording->add(entry);
  return recording->size_at(index);
}

std::optional<Extents> SizeTrace::replay(std::span<const Int> inputs) const {
  Extents values;
  values.reserve(entries_.size());
  auto next = inputs.begin();
  for (const auto& [step, a, b, recorded] : entries_) {
    if (step == Step::input || step == Step::constant) {
      values.push_back(step == Step::input ? *next++ : recorded);
      continue;
    }
    const std::optional<Int> value = compute(step, values[a], values[b]);
    const bool is_guard = step == Step::equal || step == Step::less;
    if (!value || (is_guard && *value != recorded)) return {};
    values.push_back(*value);
  }
  return values;
}

}  // namespace faltung
