// The cost model: the machine that it assumes, and every constant that its estimates use. Times are
// in cycles of one core. They were fitted with `python -m bench choice`, which shows what a change
// does to the choices. Nothing is timed while compiling, so a machine always makes the same choice.
#pragma once

#include <algorithm>

#include "cpu/simd/gemm.h"
#include "graph/indexing.h"

namespace faltung::cpu {

/// The size of one core's L2 cache.
Int l2_bytes();

namespace cost {

// The machine. Its vector width is that of the GemmConfig, and its cache is l2_bytes().

constexpr Int kFmaUnits = 2;
constexpr Int kFmaLatency = 4;
/// What one core gets from memory while the others read too.
constexpr double kBytesPerCycle = 5;
/// How much slower Winograd's and the FFT's transforms run once their buffers overflow L2.
constexpr double kBeyondCache = 1.3;

/// An array of this many times the size of L2 has probably left the caches when it is next read.
constexpr Int kStreamedArray = 2;

// Threads.

/// Algorithms are compared as if on this many threads, whatever the real number. The algorithm
/// decides the order of sums, so results would otherwise change with the thread count. The split of
/// the work does not, and follows the real number.
constexpr int kNominalThreads = 2;
/// Setting up one task.
constexpr double kTask = 500;
/// Waking the other threads and waiting for them.
constexpr double kDispatch = 5000;
/// The multiply-adds that are worth a task of a matrix product: a few microseconds.
constexpr Int kLeastWork = 100000;
/// Several tasks for each thread even out their speeds.
constexpr Int kTasksPerThread = 4;

// Choosing.

/// Packing one weight, which every call pays if the weights are not fixed.
constexpr double kPack = 1;
/// The estimates are not exact. Within this factor of the best, the smaller weights win...
constexpr double kNearTie = 1.08;
/// ...if they are this many times the size of L2, where their memory matters.
constexpr Int kLargeWeights = 8;

// The GEMM micro-kernel.

/// Clearing and storing a sum costs as much as this many terms.
constexpr Int kTermsPerStore = 2;
/// Starting a tile, and starting a panel.
constexpr Int kTile = 24, kPanel = 20;
/// Weights of this many times the size of L2 all come from memory. Of fewer, a share does.
constexpr Int kStreamedWeights = 4;
/// The share of the shorter of computing and fetching that the longer does not hide.
constexpr double kUnhidden = 0.25;
/// A row that ends within a vector is stored by a call, and there a vector at a time.
constexpr Int kRaggedRow = 12, kRaggedVector = 3;
/// Listing where one pixel lies.
constexpr Int kPointer = 2;

/// Rounding to bfloat16: starting a row, and one vector of it.
constexpr double kRoundRow = 6, kRoundVector = 1.5;

// Direct convolution.

/// With fewer channels than this, a tap is too short a run for the micro-kernel. Such an input is
/// copied with its padding, and a whole row of taps is read as one run.
constexpr Int kFewChannels = 16;
/// The pixels of an output tile: enough to share each block of weights among 64 tiles. An input
/// that is copied takes more, so that its borders count for less.
constexpr Int kDirectPixels = 384, kCopiedDirectPixels = 4 * kDirectPixels;
/// The fewest tiles that share the weights, however wide the input is.
constexpr Int kFewestTiles = 4;
/// Starting one phase of a strided input gradient.
constexpr double kPhase = 200;

// Copies between layouts.

/// Memory is slow to start each run of a plane. Runs count as at least a cache line long.
constexpr double kRunStart = 40;
constexpr Int kShortestRun = 16;
/// An output tile of so few pixels would spend its time on weights and borders, so its copy may
/// take this many times the size of L2.
constexpr Int kFewPixels = 256, kSmallTileCopy = 8;

// Fused layers.

/// Computing one input of a layer, as with a norm and its activation.
constexpr double kPrologue = 0.6;
/// The tiles of a layer decide the order of its reduction's sums, so they are cut for this many
/// threads, whatever the real number.
constexpr int kReducingThreads = 8;

// Depthwise convolution and pooling.

/// The pixels of an output tile, whose table of pointers should stay in L1, and of one that is
/// copied.
constexpr Int kWindowPixels = 1024, kCopiedWindowPixels = 4096;
/// A tap whose pixel neighbouring outputs share is bound by the FMA units. Any other waits for its
/// load.
constexpr double kSharedTap = 0.5, kLoadedTap = 1;
/// Storing one vector, and starting a tile of outputs.
constexpr double kWindowStore = 3, kWindowTile = 8;

// Planar convolution.

/// The pixels of an output tile.
constexpr Int kPlanarPixels = 8192;
/// One term for one output channel. Loads straddle cache lines, so no term is faster than the
/// second.
constexpr double kPlanarTerm = 0.55, kPlanarLoad = 0.9;
/// Each chunk of input channels loads and stores the sums, which costs as much as this many terms.
constexpr Int kTermsPerChunk = 10;
/// Copying an element within a run, starting such a run, and listing where one term lies.
constexpr double kElementInRun = 0.25;
constexpr Int kPlaneRow = 10, kTermOffset = 3;
/// The weight gradient masks each load, and ends by adding up the lanes of every sum.
constexpr double kMasking = 1.2;
constexpr Int kLaneSum = 10;

// Winograd and the FFT.

/// One position of a Winograd tile takes a load, a store, and additions that grow with its sides.
constexpr double kWinogradPosition = 3, kWinogradSide = 0.25;
/// One input of an FFT tile takes this much besides its log2(n) butterflies, and a tile the second.
constexpr double kFftInput = 6, kFftTile = 100;
/// How much slower an FFT runs once its tile no longer fits in this many bytes of L1.
constexpr double kFftBeyondL1 = 1.5;
constexpr Int kFftCache = 32 << 10;
/// The transforms are bound by the caches, so a vector of 16 lanes takes this much longer than one
/// of 8.
constexpr double kWideTransform = 1.5;
/// A position at a stride of 2, where neighbouring tiles share almost no pixels.
constexpr double kStridedPosition = 4;
/// Finding a tile's inputs, and its outputs.
constexpr double kInputTile = 40, kOutputTile = 20;
/// The transform back also applies the epilogue.
constexpr double kTransformBack = 1.2;
/// The micro-kernel tiles that an output tile needs to pay for reading the weights from L2, and
/// from memory. For their sake its buffers may take this many times the size of L2.
constexpr Int kTilesForCachedWeights = 2, kTilesForStreamedWeights = 10, kTransformOverflow = 12;
/// Transforming one weight into a block that is used at once. Every output tile pays for that, so
/// its buffers may take this many times the size of L2.
constexpr double kLatePack = 0.6;
constexpr Int kLatePackOverflow = 20;
/// A depthwise tile takes a multiplication and a store for each position, and loads its weights.
constexpr Int kChannelPosition = 2, kChannelWeights = 4;
/// The depthwise tiles of an output tile, which share one vector of channels' weights in L1.
constexpr Int kChannelTiles = 16;

// The weight gradient.

/// Loading and storing an element of the sum, in L2 and beyond it.
constexpr double kCachedSum = 0.1, kStreamedSum = 0.5;
/// Packing a pixel of dy, besides its channels, of which two take a cycle.
constexpr Int kPackPixel = 6;
/// The size of a copy of x, in L2 caches.
constexpr Int kGradCopy = 4;
/// Every output tile loads and stores the whole sum, so it needs this many transformed tiles, and
/// the second if the sum is large. For their sake its buffers may take the third, in L2 caches.
constexpr Int kGradTiles = 56, kLargeGradTiles = 256, kGradOverflow = 24;
/// A depthwise tile takes a multiplication and an addition for each position, each with its store.
constexpr Int kChannelGradPosition = 4;
constexpr Int kChannelGradTiles = 4;

// Integer products.

/// Turning a vector of sums into bytes, and copying one input, or one pair for a depthwise product.
constexpr double kRequantize = 3, kStageByte = 0.1, kStagePair = 0.2;
/// Most activations lie near their zero point. Up to this one, two of them seldom add up to more
/// than 255. Beyond it, a product on limited pairs is this much slower.
constexpr double kLowZero = 48, kManyExcesses = 3;
/// Starting a segment of a Winograd product costs as much as this many groups of terms.
constexpr Int kIntegerSegment = 3;
/// The bytes of the pairs that a depthwise product copies at a time.
constexpr Int kPairBytes = 64 << 10;
/// One position of an integer Winograd tile, for a vector of inputs and for one of sums.
constexpr double kIntegerInput = 2.5, kIntegerOutput = 2;

}  // namespace cost

/// The cycles to round one row of a product's left operand to bfloat16.
inline double rounding_cycles(Int depth, Int lanes) {
  return cost::kRoundRow + cost::kRoundVector * static_cast<double>(ceil_div(depth, lanes));
}

/// The iterations of a loop over this many channels: whole vectors, then fours, then ones. AVX-512
/// masks the rest instead.
inline Int loop_steps(Int channels, Int lanes) {
  if (lanes == 16) return ceil_div(channels, lanes);
  return channels / lanes + channels % lanes / 4 + channels % lanes % 4;
}

/// The cycles for `count` products of these sizes, whose right operands are weights of
/// `weight_bytes` each, or 0 if they are in the cache.
double gemm_cycles(const simd::TileSize& tile, Int rows, Int columns, Int depth, double count,
                   Int weight_bytes);

}  // namespace faltung::cpu
