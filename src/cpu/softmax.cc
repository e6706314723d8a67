#include "functions/softmax.h"

#include "cpu/kernels.h"
#include "cpu/simd/normalize.h"

namespace faltung::cpu {

bool suits_softmax(const Node& node) {
  // A column is added up in four chains, which must stay short to round little.
  constexpr Int kLongestColumn = 4096;
  const auto* op = as<Softmax>(node);
  if (op == nullptr || op->logarithm || node.type.dtype != DType::float32) return false;
  return !provably_less(kLongestColumn, node.type.shape[op->axis]) ||
         op->axis + 1 == std::ssize(node.type.shape);
}

Kernel softmax_kernel(const Request& request) {
  const AroundAxis n = around_axis(request.shape(), as<Softmax>(request.node)->axis);
  const simd::SoftmaxKernels kernels = simd::softmax_kernels();
  // An exponential costs about as much as streaming this many elements.
  constexpr Int kWork = 2;
  if (n.inner == 1) {
    const auto rows = [=](const Launch& launch, Int begin, Int end) {
      for (Int i = begin * n.length; i < end * n.length; i += n.length)
        kernels.row(launch.in[0].as<const float>() + i, launch.out.as<float>() + i, n.length);
    };
    return {.run =
                [=, threads = request.threads](const Launch& launch) {
                  threads.for_runs(n.outer, kWork * n.length,
                                   std::bind_front(rows, std::cref(launch)));
                },
            .row_kernel = row_kernel(request, n.length, n.length, rows)};
  }
  constexpr Int kAbreast = 256;
  const Int bundles = ceil_div(n.inner, kAbreast);
  return {[=, threads = request.threads](const Launch& launch) {
    threads.for_runs(
        n.outer * bundles, kWork * n.length * std::min(n.inner, kAbreast), [&](Int begin, Int end) {
          for (Int i = begin; i < end; ++i) {
            const Int column = i % bundles * kAbreast;
            const Int start = i / bundles * n.length * n.inner + column;
            kernels.columns(launch.in[0].as<const float>() + start, launch.out.as<float>() + start,
                            n.length, n.inner, std::min(kAbreast, n.inner - column));
          }
        });
  }};
}

}  // namespace faltung::cpu
