// Arrays that show any access beyond their ends.
#pragma once

#include <sys/mman.h>

#include <cstring>

#include "graph/indexing.h"
#include "support/testing.h"

namespace faltung::test {

/// An array that ends where a forbidden page starts, so that even a read beyond it crashes. The
/// bytes before it are all ones, which as a float is NaN.
template <class T>
class Fenced {
 public:
  explicit Fenced(Int count)
      : count_(count),
        bytes_(round_up(count * Int{sizeof(T)} + kZone, kPage)),
        start_(static_cast<char*>(mmap(nullptr, bytes_ + kPage, PROT_READ | PROT_WRITE,
                                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {
    EXPECT_EQ(mprotect(start_ + bytes_, kPage, PROT_NONE), 0);
    std::memset(zone(), 0xff, kZone + count * sizeof(T));
  }
  Fenced(Rng& rng, Int count) : Fenced(count) {
    std::uniform_real_distribution<T> uniform(-1, 1);
    for (Int i = 0; i < count; ++i) data()[i] = uniform(rng);
  }
  ~Fenced() {
    EXPECT_EQ(std::string(zone(), kZone), std::string(kZone, '\xff')) << "a write before the start";
    munmap(start_, bytes_ + kPage);
  }
  Fenced(const Fenced&) = delete;
  Fenced& operator=(const Fenced&) = delete;

  T* data() const { return reinterpret_cast<T*>(start_ + bytes_) - count_; }
  T& operator[](Int i) const { return data()[i]; }

 private:
  /// The largest page of any system that the tests run on.
  static constexpr Int kPage = 65536;
  static constexpr Int kZone = 256;

  char* zone() const { return reinterpret_cast<char*>(data()) - kZone; }

  Int count_, bytes_;
  char* start_;
};

}  // namespace faltung::test
