#include "runtime/memory_planner.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <tuple>

#include "graph/indexing.h"

namespace faltung {
namespace {

/// A best-fit allocator over offsets.
class Segment {
 public:
  /// Nothing if it would have to grow beyond `largest`.
  std::optional<Int> take(Int bytes, Int largest) {
    const auto fit = by_size_.lower_bound({bytes, 0});
    if (fit != by_size_.end()) {
      const auto [size, offset] = *fit;
      remove(by_offset_.find(offset));
      if (size > bytes) insert(offset + bytes, size - bytes);
      return offset;
    }
    // No gap is big enough: grow, starting in the gap at the end if there is one.
    const bool ends_in_gap =
        !by_offset_.empty() && by_offset_.rbegin()->first + by_offset_.rbegin()->second == end_;
    const Int offset = ends_in_gap ? by_offset_.rbegin()->first : end_;
    if (end_ > 0 && bytes > largest - offset) return {};
    if (ends_in_gap) remove(std::prev(by_offset_.end()));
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

ArenaLayout plan_memory(std::span<const Lifetime> buffers, Int alignment, Int largest) {
  // At each step, buffers start before any ends, and the larger start first.
  std::vector<std::tuple<Int, bool, Int, std::size_t>> events;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    const Int bytes = round_up(buffers[i].bytes, alignment);
    if (bytes == 0) continue;
    events.emplace_back(buffers[i].first, false, -bytes, i);
    events.emplace_back(buffers[i].last, true, -bytes, i);
  }
  std::ranges::sort(events);
  std::vector<Segment> segments(1);
  const auto take = [&](Int bytes) -> ArenaLayout::Spot {
    for (std::size_t i = 0;; ++i) {
      if (i == segments.size()) segments.emplace_back();
      if (const std::optional<Int> offset = segments[i].take(bytes, largest)) return {i, *offset};
    }
  };
  ArenaLayout layout{std::vector<ArenaLayout::Spot>(buffers.size()), {}};
  for (const auto& [step, ends, negated_bytes, i] : events) {
    ArenaLayout::Spot& spot = layout.spots[i];
    if (ends) {
      segments[spot.segment].give_back(spot.offset, -negated_bytes);
    } else {
      spot = take(-negated_bytes);
    }
  }
  for (const Segment& segment : segments) layout.segment_bytes.push_back(segment.end());
  return layout;
}

}  // namespace faltung
