#include <bit>

#include "cpu/kernels.h"
#include "ops/philox.h"

namespace faltung::cpu {

Kernel random_kernel(const Request& request) {
  const Int stream = as<Philox>(request.node)->stream;
  const Int total = product(request.shape());
  // A run is a power of two, so within one only the counter's first word changes.
  static_assert(std::has_single_bit(static_cast<std::uint64_t>(Threads::kTaskElements)));
  return {[=, uniform = simd::uniform_loop(), threads = request.threads](const Launch& launch) {
    const Int* state = launch.in[0].as<const Int>();
    float* y = launch.out.as<float>();
    threads.for_runs(total, 1, [&](Int begin, Int end) {
      uniform(philox_counter(begin / 4, stream, state[1]), state[0], y + begin, (end - begin) / 4);
      float last[4];
      uniform(philox_counter(end / 4, stream, state[1]), state[0], last, 1);
      std::copy_n(last, end % 4, y + end - end % 4);
    });
  }};
}

}  // namespace faltung::cpu
