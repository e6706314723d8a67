#include "functions/norm.h"

#include "cpu/kernels.h"
#include "cpu/simd/normalize.h"

namespace faltung::cpu {

bool suits_layer_norm(const Node& node) {
  // The kernel adds each lane in one chain, and reads a row three times from L1.
  constexpr Int kLongestRow = 4096;
  return (as<LayerNorm>(node) || as<LayerNormGrad>(node)) && node.type.dtype == DType::float32 &&
         !provably_less(kLongestRow, node.type.shape.back());
}

Kernel layer_norm_kernel(const Request& request) {
  const Int width = request.shape().back();
  const auto* forward = as<LayerNorm>(request.node);
  const auto* backward = as<LayerNormGrad>(request.node);
  const auto normalize =
      forward != nullptr ? simd::norm_kernels().normalize : simd::norm_kernels().normalize_grad;
  const auto epsilon =
      static_cast<float>(forward != nullptr ? forward->epsilon : backward->epsilon);
  // The third operand is a bias, or dy.
  const Int third_pitch = forward != nullptr ? 0 : width;
  const auto rows = [=](const Launch& launch, Int begin, Int end) {
    normalize(launch.in[0].as<const float>() + begin * width, launch.in[1].as<const float>(),
              launch.in[2].as<const float>() + begin * third_pitch, epsilon,
              launch.out.as<float>() + begin * width, end - begin, width);
  };
  return {
      .run =
          [=, threads = request.threads,
           count = product(request.shape()) / width](const Launch& launch) {
            threads.for_runs(count, width, std::bind_front(rows, std::cref(launch)));
          },
      .row_kernel = row_kernel(request, width, width, rows),
      .overwrites = forward != nullptr ? std::vector<std::size_t>() : std::vector<std::size_t>{2}};
}

bool suits_moments(const Node& node) {
  return as<Moments>(node) && node.type.dtype == DType::float32;
}

// Blocks that stay in L1 give their own moments, which are then joined in float64. The blocks
// depend on the sizes alone, so the result is the same on any number of threads.
Kernel moments_kernel(const Request& request) {
  const AroundAxis n = as<Moments>(request.node)->around(request.node.inputs[0]);
  const Int width = std::min<Int>(n.inner, 64);
  const Int height =
      std::min<Int>(n.length, n.inner == 1 ? 4096 : std::min<Int>(8192 / width, 512));
  const Int across = ceil_div(n.inner, width);
  const Int down = ceil_div(n.length, height);
  const Int results = n.outer * n.inner;
  const auto rows_of = [=](Int block) { return std::min(height, n.length - block * height); };

  const auto of_blocks = [=, moments = simd::norm_kernels().moments](const float* x, float* parts,
                                                                     Int begin, Int end) {
    for (Int i = begin; i < end; ++i) {
      const Int column = i % across * width;
      const Int block = i / across % down;
      const Int outer = i / across / down;
      float* sums = parts + 2 * block * results + outer * n.inner + column;
      moments(x + (outer * n.length + block * height) * n.inner + column, rows_of(block), n.inner,
              std::min(width, n.inner - column), 0, sums, sums + results);
    }
  };
  const auto join = [=](const float* parts, float* y, Int begin, Int end) {
    for (Int i = begin; i < end; ++i) {
      double sum = 0;
      for (Int block = 0; block < down; ++block) sum += parts[2 * block * results + i];
      const double mean = sum / static_cast<double>(n.length);
      double squares = 0;
      for (Int block = 0; block < down; ++block) {
        const auto rows = static_cast<double>(rows_of(block));
        const double excess = parts[2 * block * results + i] - rows * mean;
        squares += parts[(2 * block + 1) * results + i] + excess * excess / rows;
      }
      y[i] = static_cast<float>(sum);
      y[results + i] = static_cast<float>(squares);
    }
  };
  return {.run =
              [=, threads = request.threads](const Launch& launch) {
                auto* y = launch.out.as<float>();
                float* parts = down > 1 ? launch.scratch.as<float>() : y;
                threads.for_runs(n.outer * down * across, width * height,
                                 std::bind_front(of_blocks, launch.in[0].as<const float>(), parts));
                if (down > 1) threads.for_runs(results, 16 * down, std::bind_front(join, parts, y));
              },
          .scratch_bytes = down > 1 ? bytes_for<float>(2 * down * results) : 0};
}

}  // namespace faltung::cpu
