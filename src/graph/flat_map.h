#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "graph/check.h"

namespace faltung {

/// A hash map that only grows, with its entries side by side in the order of their insertion.
/// Passes visit nodes in that order, so on a large graph it misses the cache far less often than a
/// map of separately allocated entries. An insertion invalidates references.
template <class Key, class T>
class FlatMap {
 public:
  FlatMap() = default;
  explicit FlatMap(std::size_t expected) { reserve(expected); }

  std::size_t size() const { return entries_.size(); }
  bool contains(const Key& key) const { return find(key) != nullptr; }

  /// The value, or null if there is none.
  const T* find(const Key& key) const {
    const std::uint32_t number = slots_.empty() ? 0 : slots_[slot_of(key)];
    return number == 0 ? nullptr : &entries_[number - 1].second;
  }

  const T& at(const Key& key) const {
    const T* value = find(key);
    if (value == nullptr) bug("a node is missing from a table");
    return *value;
  }

  /// Inserts the value unless the key is there. Returns the key's value, and whether it is new.
  std::pair<T&, bool> emplace(const Key& key, T value = {}) {
    if (2 * size() >= slots_.size()) reserve(std::max<std::size_t>(2 * size(), 8));
    std::uint32_t& number = slots_[slot_of(key)];
    const bool is_new = number == 0;
    if (is_new) {
      entries_.emplace_back(key, std::move(value));
      number = static_cast<std::uint32_t>(size());
    }
    return {entries_[number - 1].second, is_new};
  }

  T& operator[](const Key& key) { return emplace(key).first; }
  /// For use as a set: whether the key is new.
  bool insert(const Key& key) { return emplace(key).second; }

  void reserve(std::size_t count) {
    if (2 * count < slots_.size()) return;
    entries_.reserve(count);
    while (std::size_t{1} << bits_ <= 2 * count) ++bits_;
    slots_.assign(std::size_t{1} << bits_, 0);
    for (std::uint32_t i = 0; i < size(); ++i) slots_[slot_of(entries_[i].first)] = i + 1;
  }

 private:
  std::size_t slot_of(const Key& key) const {
    // Fibonacci hashing, as std::hash leaves a pointer as it is.
    std::size_t slot = std::hash<Key>{}(key) * 0x9e3779b97f4a7c15U >> (64 - bits_);
    while (slots_[slot] != 0 && entries_[slots_[slot] - 1].first != key) {
      slot = (slot + 1) & (slots_.size() - 1);
    }
    return slot;
  }

  std::vector<std::pair<Key, T>> entries_;
  /// An entry's position plus 1, or 0 for a free slot.
  std::vector<std::uint32_t> slots_;
  unsigned bits_ = 1;
};

}  // namespace faltung
