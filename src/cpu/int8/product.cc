// An IntegerProduct: choosing a method, and the kernel that runs a choice.
#include "cpu/conv/rows.h"
#include "cpu/int8/algorithm.h"
#include "cpu/int8/choice.h"
#include "functions/integer_product.h"
#include "ops/leaves.h"

namespace faltung::cpu {
namespace {

using IntegerMethod = IntegerChoice::Method;

IntegerConv as_pointwise(const Request& request) {
  const Extents x = extents(request.node.inputs[0]);
  const Int rows = x.end()[-2];
  const Int depth = x.back();
  const Int columns = request.shape().back();
  const Int matrices = product(request.shape()) / (rows * columns);
  constexpr Dims kOnes{1, 1, 1, 1};
  const Dims size{1, 1, 1, rows};
  const ConvGeometry geometry{
      Grid::compact(size, depth), Grid::compact(size, columns), kOnes, kOnes, kOnes, {}};
  const Filter filter{matrices, depth, columns, 0, {}, depth * columns, columns, 1};
  return {{geometry, filter}, rows * depth, rows * columns, 0, request.node.inputs[1].dtype()};
}

/// The convolutions that make up the product.
std::vector<IntegerConv> integer_parts(const Request& request) {
  const auto* op = as<Conv>(*as<IntegerProduct>(request.node)->product);
  if (op == nullptr) return {as_pointwise(request)};
  DenseConv conv = DenseConv::forward(*op, request.node.inputs);
  const bool forward = op->pass == ConvPass::forward;
  (forward ? conv.geometry.in : conv.geometry.out).set_pitch(request.placement.pitch_of(0));
  (forward ? conv.geometry.out : conv.geometry.in).set_pitch(request.placement.pitch);
  std::vector<IntegerConv> parts;
  for (Phase& phase : forward ? std::vector<Phase>{{conv, {}}} : input_grad_phases(conv, false)) {
    phase.conv.geometry = phase.conv.geometry.flattened();
    const Filter& f = phase.conv.filter;
    parts.push_back({phase.conv, f.inputs, f.outputs, f.outputs, request.node.inputs[1].dtype()});
  }
  return parts;
}

bool is_depthwise(const IntegerConv& conv) {
  return conv.filter.depthwise() && conv.table_step == 1;
}

bool serves(IntegerMethod method, const simd::IntegerGemmConfig& config, const IntegerConv& conv) {
  if (conv.weight_type == DType::int16 && config.b != DType::int16) return false;
  // The list of excesses is in whole groups, with 32-bit places.
  if (config.needs_limited_pairs &&
      (conv.filter.inputs % 4 != 0 || conv.filter.inputs * conv.geometry.taps() > 1 << 20))
    return false;
  // Only the depthwise method takes a zero point for each channel.
  if (method == IntegerMethod::depthwise) return is_depthwise(conv) && config.depthwise != nullptr;
  if (is_depthwise(conv)) return false;
  return method == IntegerMethod::direct ||
         (config.b == DType::int16 && suits_integer_winograd(conv));
}

IntegerAlgorithm integer_algorithm(const IntegerChoice& choice, const IntegerConv& conv) {
  // A phase of a transposed convolution may have no taps.
  if (choice.method == IntegerMethod::direct || conv.geometry.taps() == 0)
    return integer_direct(conv, choice.config);
  if (choice.method == IntegerMethod::depthwise) return integer_depthwise(conv, choice.config);
  return integer_winograd(conv, choice.config, choice.method == IntegerMethod::winograd_2 ? 2 : 4);
}

/// One part, divided among threads.
struct IntegerPart {
  IntegerConv conv;
  IntegerAlgorithm algorithm;
  OutputTiles tiles;
  Int packed_offset;

  Int scratch_bytes() const {
    return bytes_for<std::uint8_t>(conv.geometry.in.channels + 1) +
           bytes_for<Int>(product(tiles.largest())) + algorithm.scratch_bytes(tiles.largest());
  }

  /// `output` lacks its pointers.
  void run(const Launch& launch, const OutputTiles::Task& task, Address memory,
           simd::Requantization output, bool has_one_zero) const {
    Scratch scratch(memory.as<std::byte>());
    const auto* zeros = launch.in[2].as<const std::uint8_t>();
    if (has_one_zero && is_depthwise(conv)) {
      auto* each = scratch.take<std::uint8_t>(conv.geometry.in.channels);
      std::fill_n(each, conv.geometry.in.channels, *std::exchange(zeros, each));
    }
    const ConvGeometry tile = conv.geometry.output_tile(task.origin, task.size);
    Int* rows = scratch.take<Int>(tile.out.pixels());
    list_pixels(tile.out, rows);
    output.table = launch.in.size() > 3 ? launch.in[3].as<const float>() : nullptr;
    output.y = launch.out.as<std::byte>();
    output.rows = rows;
    algorithm.run({tile, task.first_block, task.end_block, launch.in[0].as<const std::uint8_t>(),
                   zeros, launch.in[1].as<const std::byte>() + packed_offset, output, scratch});
  }
};

std::string packed_format(const IntegerConv& conv, const IntegerAlgorithm& algorithm) {
  const Filter& f = conv.filter;
  const ConvGeometry& g = conv.geometry;
  // The stride and the dilation decide which taps make one segment.
  return text(";{} {} {} {} {} {} {} {} {} {} {}", algorithm.detail, join(g.kernel), join(g.stride),
              join(g.dilation), f.groups, f.inputs, f.outputs, f.offset, join(f.tap_stride),
              f.input_stride, f.output_stride);
}

}  // namespace

std::vector<IntegerChoice> integer_choices(const Request& request) {
  using enum IntegerMethod;
  const std::vector<IntegerConv> parts = integer_parts(request);
  const int threads = request.threads.count();
  const bool has_low_zero = uniform_value(request.node.inputs[2]).value_or(255) <= cost::kLowZero;
  std::vector<std::pair<double, IntegerChoice>> timed;
  for (const simd::IntegerGemmConfig& config : simd::integer_gemm_configs()) {
    for (const IntegerMethod method : {direct, depthwise, winograd_2, winograd_4}) {
      if (!std::ranges::all_of(parts, std::bind_front(serves, method, config))) continue;
      auto& [cycles, choice] = timed.emplace_back(0, IntegerChoice{method, config, {}});
      for (const IntegerConv& conv : parts) {
        const IntegerAlgorithm algorithm = integer_algorithm(choice, conv);
        const TimedTiling best = rank_tilings(conv.geometry.out.size, algorithm.blocks.count(),
                                              algorithm.workload, threads)[0];
        const Int packed_at_call = request.placement.fixed[1] ? 0 : algorithm.packed_bytes;
        const bool often_exceeds = config.needs_limited_pairs && !has_low_zero;
        cycles += best.cycles * (often_exceeds ? cost::kManyExcesses : 1) +
                  cost::kPack * static_cast<double>(packed_at_call) / threads;
        choice.tilings.push_back(best.tiling);
      }
    }
  }
  std::ranges::stable_sort(timed, {}, [](const auto& each) { return each.first; });
  std::vector<IntegerChoice> choices;
  for (auto& [cycles, choice] : timed) choices.push_back(std::move(choice));
  return choices;
}

Kernel integer_kernel(const Request& request, const IntegerChoice& choice) {
  const IntegerProduct& op = *as<IntegerProduct>(request.node);
  const Exprs& in = request.node.inputs;
  const Threads& threads = request.threads;
  const auto parts = std::make_shared<std::vector<IntegerPart>>();
  std::string format = simd::target_name();
  Int packed_bytes = 0;
  Int each = 0;
  Int workers = 1;
  for (const IntegerConv& conv : integer_parts(request)) {
    const IntegerAlgorithm algorithm = integer_algorithm(choice, conv);
    const OutputTiles tiles(conv.geometry.out.size, algorithm.workload.granule,
                            algorithm.blocks.count(), choice.tilings[parts->size()]);
    parts->push_back({conv, algorithm, tiles, packed_bytes});
    packed_bytes += round_up(algorithm.packed_bytes, 64);
    each = std::max(each, parts->back().scratch_bytes());
    workers = std::max(workers, std::min<Int>(tiles.tasks(), threads.count()));
    format += packed_format(conv, algorithm);
  }
  const simd::Requantization output{.dtype = op.dtype,
                                    .table = nullptr,
                                    .table_pitch = in.size() > 3 ? in[3].shape(1).value() : 0,
                                    .low = static_cast<float>(op.low),
                                    .high = static_cast<float>(op.high),
                                    .y = nullptr,
                                    .rows = nullptr};
  const bool has_one_zero = count(in[2]) == 1;
  const auto run = [=](const Launch& launch) {
    for (const IntegerPart& part : *parts) {
      threads.for_each(part.tiles.tasks(), [&](Int task, int worker) {
        part.run(launch, part.tiles[task], launch.scratch + worker * each, output, has_one_zero);
      });
    }
  };
  const auto pack = [=](Address from, Address to) {
    for (const IntegerPart& part : *parts) {
      const IntegerAlgorithm& algorithm = part.algorithm;
      const Int blocks = algorithm.blocks.count();
      threads.for_runs(blocks, algorithm.packed_bytes / blocks, [&](Int begin, Int end) {
        for (Int block = begin; block < end; ++block)
          algorithm.pack(from.as<const void>(), block, to.as<std::byte>() + part.packed_offset);
      });
    }
  };
  const IntegerAlgorithm& first = parts->front().algorithm;
  Kernel kernel{
      .run = run,
      .algorithm = first.kind,
      .detail = text("{} by {} with int32 sums; {}", in[0].dtype(), in[1].dtype(), first.detail),
      .scratch_bytes = each * workers,
      .packing = Packing{1, format, packed_bytes, pack}};
  const auto* conv = as<Conv>(*op.product);
  if (conv == nullptr || conv->pass != ConvPass::forward) return kernel;

  const ConvGeometry& geometry = parts->front().conv.geometry;
  const Rows rows(geometry, first.workload.granule);
  std::vector<bool> in_order(in.size());
  in_order[0] = geometry.in.is_compact();
  const auto run_rows = [=](const Launch& launch, Run wanted) {
    const IntegerPart& part = parts->front();
    rows.for_each_output_tile(wanted, part.tiles.largest(),
                              [&](const Dims& origin, const Dims& size) {
                                part.run(launch, {origin, size, 0, part.algorithm.blocks.count()},
                                         launch.scratch, output, has_one_zero);
                              });
  };
  kernel.row_kernel = {.writes_in_order = geometry.out.is_compact(),
                       .reads_in_order = in_order,
                       .cover = std::bind_front(&Rows::cover, rows),
                       .reads = std::bind_front(&Rows::reads, rows),
                       .run = run_rows,
                       .scratch_bytes = each};
  return kernel;
}

}  // namespace faltung::cpu
