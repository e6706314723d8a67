#include "functions/norm.h"

#include "cpu/kernels.h"

namespace faltung::cpu {

bool suits_layer_norm(const Node& node) {
  // The kernel adds each lane in one chain, and reads a row three times from L1.
  constexpr Int kLongestRow = 4096;
  return as<LayerNorm>(node) && node.type.dtype == DType::float32 &&
         node.type.shape.back().value() <= kLongestRow;
}

Kernel layer_norm_kernel(const Request& request) {
  const Int width = request.shape().back();
  const auto rows = [width, normalize = simd::normalize_loop(),
                     epsilon = static_cast<float>(as<LayerNorm>(request.node)->epsilon)](
                        const Launch& launch, Int begin, Int end) {
    for (Int i = begin * width; i < end * width; i += width) {
      normalize(launch.in[0].as<const float>() + i, launch.in[1].as<const float>(),
                launch.in[2].as<const float>(), epsilon, launch.out.as<float>() + i, width);
    }
  };
  return {.run =
              [=, threads = request.threads,
               count = product(request.shape()) / width](const Launch& launch) {
                threads.for_runs(count, width, std::bind_front(rows, std::cref(launch)));
              },
          .row_kernel = row_kernel(request, width, width, rows)};
}

}  // namespace faltung::cpu
