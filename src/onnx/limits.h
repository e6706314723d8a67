// What a file may ask for. Each limit is far above what real models need.
#pragma once

#include <cstddef>
#include <cstdint>

namespace faltung::onnx {

#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
// A fuzzer must reach the limits within milliseconds.
constexpr std::int64_t kMostElements = 1 << 14;
constexpr std::int64_t kMostNodes = 2'000;
constexpr std::int64_t kMostIterations = 100;
#else
constexpr std::int64_t kMostElements = std::int64_t{1} << 34;
/// In the file, once functions are inlined, and once loops are unrolled.
constexpr std::int64_t kMostNodes = 250'000;
/// Of one loop. Also the longest sequence.
constexpr std::int64_t kMostIterations = 10'000;
#endif
constexpr std::size_t kMostAxes = 32;
/// Of subgraphs and function calls together.
constexpr int kMostNesting = 64;
/// Names, attributes and the like. Each takes a hundred times more memory than file.
constexpr std::int64_t kMostFields = 40 * kMostNodes;
/// Of the names and attributes that inlining copies.
constexpr std::int64_t kMostInlinedBytes = 1024 * kMostNodes;
/// Of the sparse tensors, once they are dense.
constexpr std::int64_t kMostSparseBytes = kMostElements / 8;
/// How many times over the tensors may read a file of external data.
constexpr std::int64_t kMostRereads = 8;

}  // namespace faltung::onnx
