// Reading images on several threads.
#pragma once

#include <algorithm>
#include <functional>
#include <future>
#include <vector>

#include "command.h"

namespace faltung::cli {

/// Calls `work` for 0 to count - 1, and passes on an error once every thread has stopped.
inline void in_parallel(Int count, int threads, const std::function<void(Int)>& work) {
  std::vector<std::future<void>> workers;
  for (Int first = 0; first < std::min<Int>(threads, count); ++first) {
    workers.push_back(std::async(std::launch::async, [&, first] {
      for (Int i = first; i < count; i += threads) work(i);
    }));
  }
  for (std::future<void>& worker : workers) worker.get();
}

}  // namespace faltung::cli
