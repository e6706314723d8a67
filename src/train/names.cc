#include "train/names.h"

#include <algorithm>
#include <limits>
#include <map>
#include <mutex>

#include "graph/node.h"

namespace faltung::train {
namespace {

/// `name` with the digits of each "kind#digits" replaced by `replace(kind, digits)`.
template <class Replace>
std::string map_numbers(const std::string& name, const Replace& replace) {
  std::string result;
  std::size_t done = 0;
  for (std::size_t mark = name.find('#'); mark != name.npos; mark = name.find('#', mark + 1)) {
    const std::size_t start = name.rfind('.', mark) + 1;  // 0 if there is no dot
    const std::size_t end = std::min(name.find_first_not_of("0123456789", mark + 1), name.size());
    if (end == mark + 1) continue;
    result += name.substr(done, mark + 1 - done);
    result += replace(name.substr(start, mark - start), name.substr(mark + 1, end - mark - 1));
    done = end;
  }
  return result + name.substr(done);
}

constexpr Int kNever = std::numeric_limits<Int>::max();

/// When each parameter was first used, counted in uses. It keeps no parameter alive.
class FirstUses {
 public:
  void note(const Parameter& x) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(times_, [](const auto& entry) { return entry.first.expired(); });
    times_.emplace(x.node().op, now_++);
  }
  Int of(const Parameter& x) {
    const std::scoped_lock lock(mutex_);
    const auto found = times_.find(x.node().op);
    return found == times_.end() ? kNever : found->second;
  }

 private:
  std::mutex mutex_;
  std::map<std::weak_ptr<const Op>, Int, std::owner_less<>> times_;
  Int now_ = 0;
};

FirstUses& first_uses() {
  static FirstUses uses;
  return uses;
}

}  // namespace

std::string numbered_name(const std::string& kind) {
  static std::mutex mutex;
  static std::map<std::string, std::int64_t> counts;
  const std::scoped_lock lock(mutex);
  return text("{}#{}", kind, ++counts[kind]);
}

std::string without_numbers(const std::string& name) {
  return map_numbers(name, [](const auto& /*kind*/, const auto& /*digits*/) { return ""; });
}

void note_use(const Parameter& state) { first_uses().note(state); }

nn::NamedParameters with_distinct_names(const std::vector<Parameter>& parameters,
                                        Numbering numbering) {
  // Where each "kind#digits" stands. The digits decide among those that were never used: with
  // their lengths first, they sort as numbers do.
  using Place = std::tuple<Int, std::size_t, std::string>;
  std::map<std::string, std::map<std::string, Place>> places;
  for (Int i = 0; i < std::ssize(parameters); ++i) {
    const Parameter& x = parameters[i];
    if (x.name().empty()) fail("a parameter of {} has no name; give it one", to_string(x));
    const Int time = numbering == Numbering::as_listed ? i : first_uses().of(x);
    map_numbers(x.name(), [&](const std::string& kind, const std::string& digits) {
      const Place place{time, digits.size(), digits};
      Place& earliest = places[kind].emplace(digits, place).first->second;
      earliest = std::min(earliest, place);
      return digits;
    });
  }
  const auto rank = [&](const std::string& kind, const std::string& digits) {
    const auto& all = places.at(kind);
    const auto is_before = [&own = all.at(digits)](const auto& x) { return x.second < own; };
    return std::to_string(1 + std::ranges::count_if(all, is_before));
  };

  nn::NamedParameters result;
  std::map<std::string, Parameter> owners;
  std::string clash;
  for (const Parameter& x : parameters) {
    const auto [entry, first] = owners.emplace(map_numbers(x.name(), rank), x);
    if (first) result.emplace_back(*entry);
    // The shortest is the cause: an optimiser's names clash only because their parameters' do.
    if (!entry->second.is(x) && (clash.empty() || x.name().size() < clash.size())) clash = x.name();
  }
  if (!clash.empty()) {
    fail("two parameters are called \"{}\"; give each parameter, layer or Random its own name",
         clash);
  }
  return result;
}

}  // namespace faltung::train
