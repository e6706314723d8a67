#include "functions/weighted_rows.h"

#include "cpu/kernels.h"
#include "ops/gather.h"

namespace faltung::cpu {

bool suits_weighted_rows(const Node& node) {
  return as<WeightedRows>(node) && node.type.dtype == DType::float32;
}

Kernel weighted_rows_kernel(const Request& request) {
  const Int size = request.node.inputs[0].shape(0).value();
  const Int taps = request.node.inputs[1].shape(1).value();
  const Int width = request.shape()[1];
  const auto rows = [=, blend = simd::blend_loop()](const Launch& launch, Int begin, Int end) {
    std::vector<Int> starts(taps);
    std::vector<float> weights(taps);
    for (Int i = begin; i < end; ++i) {
      Int inside = 0;
      for (Int k = i * taps; k < (i + 1) * taps; ++k) {
        const Int index = launch.in[1].as<const Int>()[k];
        if (index == WeightedRows::kOutside) continue;
        starts[inside] = resolve_index(index, size, false) * width;
        weights[inside++] = launch.in[2].as<const float>()[k];
      }
      float* y = launch.out.as<float>() + i * width;
      if (inside == 0) {
        std::fill_n(y, width, 0.0F);
      } else {
        blend(launch.in[0].as<const float>(), starts.data(), weights.data(), inside, y, width);
      }
    }
  };
  return {[=, threads = request.threads, count = request.shape()[0]](const Launch& launch) {
    threads.for_runs(count, (taps + 1) * width, std::bind_front(rows, std::cref(launch)));
  }};
}

}  // namespace faltung::cpu
