// The elementwise kernels that make or read bytes.
#include "cpu/copy.h"
#include "cpu/kernels.h"
#include "cpu/simd/bytes.h"
#include "passes/byte_ops.h"

namespace faltung::cpu {
namespace {

using Byte = std::uint8_t;

/// The axis along which a Quantize or Dequantize node's scales and zero points run, or -1 if each
/// is one number. There is none if they do anything else.
std::optional<int> scaled_axis(const Node& node) {
  const Expr& scales = node.inputs[1];
  int axis = -1;
  for (const Expr& each : {scales, node.inputs[2]}) {
    for (int i = 0; i < each.ndim(); ++i) {
      if (each.shape(i) == 1) continue;
      if (axis >= 0 && axis != i) return {};
      axis = i;
    }
  }
  return axis < 0 || elements(scales) != 1 ? std::optional(axis) : std::nullopt;
}

/// Runs a flat loop over arrays of bytes that may have a pitch, or repeat. Such arrays pass through
/// a buffer in L1, since their rows may be shorter than a vector.
class ByteStrips {
  static constexpr Int kStrip = 3072;

 public:
  ByteStrips(const Request& request, std::size_t operands) : shape_(request.shape()) {
    const Placement& placement = request.placement;
    if (shape_.empty()) shape_ = {1};
    for (std::size_t i = 0; i < operands; ++i) {
      Extents own = extents(request.node.inputs[i]);
      own.resize(shape_.size(), 1);
      Extents& strides = strides_.emplace_back(pitched_strides(own, placement.pitch_of(i)));
      for (std::size_t axis = 0; axis < own.size(); ++axis) strides[axis] *= own[axis] > 1 ? 1 : 0;
    }
    strides_.push_back(pitched_strides(shape_, placement.pitch));
    merge_axes(shape_, strides_);
    while (shape_.size() < 2) {
      shape_.insert(shape_.begin(), 1);
      for (Extents& strides : strides_) strides.insert(strides.begin(), 1);
    }
    for (const Extents& strides : strides_) starts_.emplace_back(Strided{0, strides, shape_}, 2);
    width_ = std::min(shape_.back(), kStrip);
    height_ = std::min(shape_.end()[-2], kStrip / width_);
  }

  /// Calls loop(operands, result, count) for every strip.
  template <class F>
  void run(const Threads& threads, const Launch& launch, const F& loop) const {
    const Int across = ceil_div(shape_.back(), width_);
    const Int down = ceil_div(shape_.end()[-2], height_);
    const Int matrices = product(std::span(shape_).first(shape_.size() - 2));
    threads.for_runs(matrices * down * across, width_ * height_, [&](Int begin, Int end) {
      for (Int i = begin; i < end; ++i)
        run_strip(launch, i / across / down, i / across % down * height_, i % across * width_,
                  loop);
    });
  }

 private:
  template <class F>
  void run_strip(const Launch& launch, Int matrix, Int row, Int column, const F& loop) const {
    const Int rows = std::min(height_, shape_.end()[-2] - row);
    const Int columns = std::min(width_, shape_.back() - column);
    const std::size_t result = strides_.size() - 1;
    alignas(64) Byte buffers[3][kStrip];
    std::array<Byte*, 3> places{};
    std::array<Byte*, 3> flat{};
    for (std::size_t k = 0; k <= result; ++k) {
      const Int pitch = strides_[k].end()[-2];
      const Int step = strides_[k].back();
      places[k] = (k < result ? launch.in[k] : launch.out).as<Byte>() + starts_[k][matrix] +
                  row * pitch + column * step;
      flat[k] = step == 1 && (rows == 1 || pitch == columns) ? places[k] : buffers[k];
      if (k < result && flat[k] != places[k])
        copy_matrix(places[k], flat[k], {rows, pitch, columns}, {columns, step, 1});
    }
    loop(flat, flat[result], rows * columns);
    if (flat[result] == places[result]) return;
    copy_matrix(flat[result], places[result], {rows, columns, strides_[result].end()[-2]},
                {columns, 1, strides_[result].back()});
  }

  Extents shape_;
  /// The operands', and then the result's.
  std::vector<Extents> strides_;
  std::vector<Starts> starts_;
  Int width_, height_;
};

}  // namespace

bool suits_quantize(const Node& node) {
  return (as<Quantize>(node) || as<Dequantize>(node)) && node.inputs[1].dtype() == DType::float32 &&
         is_8_bit(node.inputs[2].dtype()) && scaled_axis(node);
}

Kernel quantize_kernel(const Request& request) {
  const int axis = scaled_axis(request.node).value();
  const AroundAxis n =
      axis >= 0 ? around_axis(request.shape(), axis) : AroundAxis{1, 1, product(request.shape())};
  const bool is_signed = request.node.inputs[2].dtype() == DType::int8;
  const Int zero_step = count(request.node.inputs[2]) > 1 ? 1 : 0;
  const auto convert = [loops = simd::byte_loops(),
                        quantizes = as<Quantize>(request.node) != nullptr](
                           const Launch& launch, Int at, const simd::ScaledRows& rows) {
    if (quantizes) {
      loops.quantize(launch.in[0].as<const float>() + at, rows, launch.out.as<Byte>() + at);
    } else {
      loops.dequantize(launch.in[0].as<const Byte>() + at, rows, launch.out.as<float>() + at);
    }
  };
  const auto widen_zeros = [=](const Launch& launch) {
    for (Int i = 0; i < n.length; ++i) {
      const Byte bits = launch.in[2].as<const Byte>()[i * zero_step];
      launch.scratch.as<std::int32_t>()[i] = is_signed && bits >= 128 ? bits - 256 : bits;
    }
  };
  // Scales along the last axis are applied to whole rows.
  const Int unit = n.inner == 1 ? n.length : 1;
  const auto convert_units = [=](const Launch& launch, Int begin, Int end) {
    const auto* scales = launch.in[1].as<const float>();
    const auto* zeros = launch.scratch.as<const std::int32_t>();
    if (n.inner == 1)
      return convert(launch, begin * unit, {end - begin, unit, scales, zeros, true, is_signed});
    for (Int stop = 0; begin < end; begin = stop) {
      stop = std::min(end, (begin / n.inner + 1) * n.inner);
      const Int i = begin / n.inner % n.length;
      convert(launch, begin, {1, stop - begin, scales + i, zeros + i, false, is_signed});
    }
  };
  const auto run = [=, threads = request.threads](const Launch& launch) {
    widen_zeros(launch);
    threads.for_runs(n.outer * n.length * n.inner / unit, unit,
                     std::bind_front(convert_units, std::cref(launch)));
  };
  RowKernel in_bands =
      row_kernel(request, unit, unit, [=](const Launch& launch, Int begin, Int end) {
        widen_zeros(launch);
        convert_units(launch, begin, end);
      });
  in_bands.scratch_bytes = bytes_for<std::int32_t>(n.length);
  return {.run = run,
          .detail = text("from {}", request.node.inputs[0].dtype()),
          .scratch_bytes = in_bands.scratch_bytes,
          .row_kernel = in_bands};
}

Kernel lookup_kernel(const Request& request) {
  const auto lookup = simd::byte_loops().lookup;
  const auto run = [=, strips = ByteStrips(request, 1),
                    threads = request.threads](const Launch& launch) {
    strips.run(threads, launch, [&](const auto& in, Byte* y, Int count) {
      lookup(launch.in[1].as<const Byte>(), in[0], y, count);
    });
  };
  Kernel kernel{.run = run, .detail = "from uint8"};
  if (request.placement.pitch == 0 && request.placement.pitch_of(0) == 0) {
    kernel.row_kernel = row_kernel(request, 1, 1, [=](const Launch& launch, Int begin, Int end) {
      lookup(launch.in[1].as<const Byte>(), launch.in[0].as<const Byte>() + begin,
             launch.out.as<Byte>() + begin, end - begin);
    });
  }
  return kernel;
}

Kernel byte_map_kernel(const Request& request) {
  const ByteMap& op = *as<ByteMap>(request.node);
  const bool multiplies = op.op == Scalar::multiply;
  const auto in_steps = [&](double bound) {
    const auto zero = static_cast<double>(op.y.zero);
    return static_cast<float>(std::clamp(bound / op.y.scale, -zero, 255 - zero));
  };
  const double b_scale = op.op == Scalar::subtract ? -op.b.scale : op.b.scale;
  const simd::BytePair pair{
      .multiplies = multiplies,
      .a_zero = static_cast<std::int32_t>(op.a.zero),
      .b_zero = static_cast<std::int32_t>(op.b.zero),
      .zero = static_cast<std::int32_t>(op.y.zero),
      .a_scale = static_cast<float>(op.a.scale / op.y.scale),
      .b_scale = static_cast<float>(multiplies ? b_scale : b_scale / op.y.scale),
      .lowest = in_steps(op.low),
      .highest = in_steps(op.high)};
  const auto run = [pair, strips = ByteStrips(request, 2), threads = request.threads,
                    combine = simd::byte_loops().combine](const Launch& launch) {
    strips.run(threads, launch,
               [&](const auto& in, Byte* y, Int count) { combine(pair, in[0], in[1], y, count); });
  };
  return {.run = run, .detail = "from uint8 and uint8"};
}

}  // namespace faltung::cpu
