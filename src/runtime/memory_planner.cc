#include "runtime/memory_planner.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "graph/indexing.h"

namespace faltung {
namespace {

/// A best-fit allocator over offsets.
class Arena {
 public:
  Int take(Int bytes) {
    const auto fit = by_size_.lower_bound({bytes, 0});
    if (fit != by_size_.end()) {
      const auto [size, offset] = *fit;
      remove(by_offset_.find(offset));
      if (size > bytes) insert(offset + bytes, size - bytes);
      return offset;
    }
    // No gap is big enough: grow, starting in the gap at the end if there is one.
    Int offset = end_;
    if (!by_offset_.empty() && by_offset_.rbegin()->first + by_offset_.rbegin()->second == end_) {
      offset = by_offset_.rbegin()->first;
      remove(std::prev(by_offset_.end()));
    }
    end_ = offset + bytes;
    return offset;
  }

  void give_back(Int offset, Int bytes) {
    if (const auto next = by_offset_.find(offset + bytes); next != by_offset_.end()) {
      bytes += next->second;
      remove(next);
    }
    if (auto before = by_offset_.lower_bound(offset); before != by_offset_.begin()) {
      if (--before; before->first + before->second == offset) {
        offset = before->first;
        bytes += before->second;
        remove(before);
      }
    }
    insert(offset, bytes);
  }

  Int end() const { return end_; }

 private:
  void insert(Int offset, Int bytes) {
    by_offset_[offset] = bytes;
    by_size_.emplace(bytes, offset);
  }
  void remove(std::map<Int, Int>::iterator gap) {
    by_size_.erase({gap->second, gap->first});
    by_offset_.erase(gap);
  }

  std::map<Int, Int> by_offset_;
  std::set<std::pair<Int, Int>> by_size_;
  Int end_ = 0;
};

}  // namespace

ArenaLayout plan_memory(std::span<const Lifetime> buffers) {
  // At each step, buffers start before any ends, and the larger start first.
  std::vector<std::tuple<Int, bool, Int, std::size_t>> events;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    const Int bytes = round_up(buffers[i].bytes, 64);
    if (bytes == 0) continue;
    events.emplace_back(buffers[i].first, false, -bytes, i);
    events.emplace_back(buffers[i].last, true, -bytes, i);
  }
  std::ranges::sort(events);
  Arena arena;
  std::vector<Int> offsets(buffers.size());
  for (const auto& [step, ends, negated_bytes, i] : events) {
    if (ends) {
      arena.give_back(offsets[i], -negated_bytes);
    } else {
      offsets[i] = arena.take(-negated_bytes);
    }
  }
  return {std::move(offsets), arena.end()};
}

}  // namespace faltung
