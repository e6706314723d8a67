// The `gemm` algorithm for strided input gradients. Chunks are made of slabs: the pixels that share
// their image and their position on the first spatial axis.
#include "gpu/conv/conv.h"

namespace faltung::gpu {
namespace {

/// The pixels of the output from `first` to before `end`, and those of the input that they read.
struct Chunk {
  Int first, end, first_read, end_read;
};

/// The first spatial axis that has more than one position.
int slab_axis(const SpacedGeometry& s) {
  int axis = kDepth;
  while (axis < kWidth && s.in.size[axis] == 1 && s.out.size[axis] == 1) ++axis;
  return axis;
}

Chunk chunk_of(const SpacedGeometry& s, Int first_slab, Int end_slab) {
  const int axis = slab_axis(s);
  const Int inputs = s.in.size[axis];
  const Int outputs = s.out.size[axis];
  // The first input slab at or after a tap of an output slab.
  const auto read_by = [&](Int slab, Int tap_offset) {
    const Int position = -floor_div(s.before[axis] - slab % outputs - tap_offset, s.spacing[axis]);
    return (slab / outputs * inputs + std::clamp<Int>(position, 0, inputs)) *
           (s.in.image_pixels() / inputs);
  };
  const Int slab = s.out.image_pixels() / outputs;
  return {first_slab * slab, end_slab * slab, read_by(first_slab, 0),
          read_by(end_slab - 1, (s.kernel[axis] - 1) * s.dilation[axis] + 1)};
}

/// The longest chunks that each read at most `most` pixels; none if one slab reads more.
std::vector<Chunk> chunks_of(const SpacedGeometry& s, Int most) {
  const Int slabs = s.out.size[0] * s.out.size[slab_axis(s)];
  std::vector<Chunk> chunks;
  for (Int first = 0, end = 0; first < slabs; first = end) {
    const auto fits = [&](Int last) {
      const Chunk chunk = chunk_of(s, first, last);
      return chunk.end_read - chunk.first_read <= most;
    };
    while (end < slabs && fits(end + 1)) ++end;
    if (end == first) return {};
    chunks.push_back(chunk_of(s, first, end));
  }
  return chunks;
}

void fold(CommandList& list, const Layer& layer, const Block& shares, const Chunk& chunk) {
  Source k(list, "fold");
  k.type("T", layer.dtype);
  declare(k, layer.geometry);
  declare_store(k, layer.fused, layer.dtype);
  k.reads("x", shares.at);
  k.sizes({{"first", chunk.first},
           {"first_read", chunk.first_read},
           {"height", shares.height},
           {"width", shares.width},
           {"outputs", layer.w.outputs},
           {"image_pixels", layer.geometry.in.image_pixels()}});
  k.per_row("LOCATE(first + row)");
  k.add(R"(const Index start = column / outputs * height + image * image_pixels - first_read;
T total = 0;
FOR_SOURCES total += x[(start + SOURCE) * width + TAP * outputs + column % outputs];
STORE(OUT(column), column, total))");
  k.for_each(layer.geometry.out.channels, chunk.end - chunk.first);
}

}  // namespace

bool convolve_by_folding(Lowered& lowered, const Layer& layer) {
  CommandList& list = lowered.list;
  const Filter& w = layer.w;
  const DType dtype = layer.dtype;
  const Int taps = layer.geometry.taps();
  Gemm gemm = padded(list.target, {dtype, w.groups, 0, taps * w.outputs, w.inputs});
  const Int row_bytes = w.groups * (gemm.k + gemm.n) * item_size(dtype);
  std::vector<Chunk> chunks = chunks_of(layer.geometry, list.target.chunk_bytes / row_bytes);
  // Multiplying the zeros costs far more than a larger chunk.
  if (chunks.empty()) chunks = chunks_of(layer.geometry, 4 * list.target.chunk_bytes / row_bytes);
  if (chunks.empty()) return false;

  lowered.algorithm = Algorithm::gemm;
  lowered.detail = "folded";
  pack(lowered.pack(w.groups * gemm.k * gemm.n, dtype),
       {layer.weights(),
        dtype,
        w.groups,
        w.group_stride,
        {w.inputs, w.input_stride},
        {w.outputs, w.output_stride, taps, w.tap_stride[kWidth]}},
       Ref::result(), gemm.k, gemm.n);
  for (const Chunk& chunk : chunks) {
    list.scratch_used = 0;
    gemm.m = round_up(chunk.end_read - chunk.first_read, list.target.m_multiple);
    const Ref shares = list.scratch(w.groups * gemm.m * gemm.n, dtype);
    if (gemm.m > 0) {
      const Ref inputs = unfold(list, SpacedGeometry::pointwise(layer.geometry.in), dtype, w.groups,
                                {Ref::operand(0), chunk.first_read, gemm.m, gemm.k});
      multiply(list, gemm, inputs, Ref::operand(1), shares);
    }
    fold(list, layer, {shares, chunk.first_read, gemm.m, gemm.n}, chunk);
  }
  return true;
}

}  // namespace faltung::gpu
