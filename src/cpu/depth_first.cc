// Runs a chain of kernels on bands of their data, so that the results between them never leave the
// cache. Each thread walks down its own strip of the last result. A link's buffer holds a window of
// its result, which keeps the rows that the next band reads again.
#include <chrono>
#include <cstring>

#include "cpu/kernels.h"

namespace faltung::cpu {
namespace {

/// One link's part of one band.
struct Turn {
  std::size_t link;
  /// The window starts at `base`, after dropping `dropped` elements from the front.
  Int base, dropped;
  Run run;
};

struct Bands {
  struct Stage {
    RowKernel row_kernel;
    std::size_t operands, operand;
    Int item;
    Int window_bytes = 0;
  };
  std::vector<Stage> stages;
  std::vector<std::vector<Turn>> strips;
  /// The ticks of the clock that each link has taken, for `profile`.
  mutable std::vector<std::atomic<Int>> ticks;

  /// Plans bands of about `length` elements of the last result.
  void plan(Int total, Int strip_count, Int length) {
    const RowKernel& last = stages.back().row_kernel;
    const auto edge = [&](Int element) {
      return element < total ? last.cover({element, element + 1}).first : total;
    };
    strips.assign(strip_count, {});
    for (Stage& stage : stages) stage.window_bytes = 0;
    for (Int i = 0; i < strip_count; ++i) {
      const Int end = edge(total * (i + 1) / strip_count);
      std::vector<Run> held(stages.size());
      for (Int first = edge(total * i / strip_count); first < end; first = held.back().end) {
        const Int left = end - first;
        add_turns(stages.size() - 1, {first, first + ceil_div(left, ceil_div(left, length))}, held,
                  strips[i]);
      }
    }
  }

  /// Adds the turns after which a link's window holds `wanted`.
  void add_turns(std::size_t link, Run wanted, std::vector<Run>& held, std::vector<Turn>& turns) {
    Run& window = held[link];
    if (wanted.end <= std::max(window.end, wanted.first)) return;
    Stage& stage = stages[link];
    const Run run = stage.row_kernel.cover({std::max(wanted.first, window.end), wanted.end});
    if (link > 0) add_turns(link - 1, stage.row_kernel.reads(run), held, turns);
    const Int base = std::min(wanted.first, run.first);
    turns.push_back({link, base, base - window.first, run});
    window = {base, run.end};
    if (link + 1 < stages.size())
      stage.window_bytes =
          std::max(stage.window_bytes, round_up((run.end - base) * stage.item, 64));
  }

  Int worker_bytes() const {
    Int windows = 0;
    Int scratch = 0;
    for (const Stage& stage : stages) {
      windows += stage.window_bytes;
      scratch = std::max(scratch, stage.row_kernel.scratch_bytes);
    }
    return windows + round_up(scratch, 64);
  }

  void run(const Launch& launch, Int strip, Address memory) const {
    std::vector<Address> in(launch.in.begin(), launch.in.end());
    std::vector<Address> windows;
    std::vector<std::span<Address>> operands;
    std::size_t taken = 0;
    for (const Stage& stage : stages) {
      windows.push_back(std::exchange(memory, memory + stage.window_bytes));
      operands.push_back(
          std::span(in).subspan(std::exchange(taken, taken + stage.operands), stage.operands));
    }
    auto start = std::chrono::steady_clock::now();
    Extents spent(stages.size());
    for (const auto& [link, base, dropped, run] : strips[strip]) {
      const Stage& stage = stages[link];
      Address out = launch.out;
      if (link + 1 < stages.size()) {
        auto* window = windows[link].as<std::byte>();
        if (run.first > base)
          std::memmove(window, window + dropped * stage.item, (run.first - base) * stage.item);
        // The kernels address the window as if the whole result were there.
        out = operands[link + 1][stages[link + 1].operand] = windows[link] + -base * stage.item;
      }
      stage.row_kernel.run({operands[link], out, memory}, run);
      const auto now = std::chrono::steady_clock::now();
      spent[link] += (now - start).count();
      start = now;
    }
    for (std::size_t link = 0; link < stages.size(); ++link) ticks[link] += spent[link];
  }

  std::vector<double> shares() const {
    std::vector<double> result(ticks.begin(), ticks.end());
    const double total = std::max(1.0, std::reduce(result.begin(), result.end()));
    for (double& share : result) share /= total;
    return result;
  }
};

/// Whether the memory traffic that the bands save is worth more than the rows that they compute
/// twice and the threads that they leave idle. With few rows, it is not.
bool pays(const Bands& bands, std::span<const Link> links, int threads) {
  const auto flops_per_cycle =
      static_cast<double>(2 * cost::kFmaUnits * simd::gemm_config<float>().lanes);
  std::vector<double> per_element;
  double unfused = 0;
  for (const Link& link : links) {
    const auto elements = static_cast<double>(element_count(link.node->type.shape).value());
    const double cycles = link.node->op->flops(*link.node) / flops_per_cycle;
    const auto item = static_cast<double>(item_size(link.node->type.dtype));
    per_element.push_back(cycles / elements);
    unfused += cycles + (&link != &links.back() ? elements * item / cost::kBytesPerCycle : 0);
  }
  double total = 0;
  double longest = 0;
  for (const std::vector<Turn>& strip : bands.strips) {
    double cycles = 0;
    for (const Turn& turn : strip)
      cycles += per_element[turn.link] * static_cast<double>(turn.run.end - turn.run.first);
    total += cycles;
    longest = std::max(longest, cycles);
  }
  return std::max(total, longest * threads) < unfused;
}

}  // namespace

std::optional<Kernel> depth_first_kernel(std::span<const Link> links, const Threads& threads) {
  const auto elements = [](const Link& link) {
    return element_count(link.node->type.shape).value();
  };
  const auto bands = std::make_shared<Bands>();
  bands->ticks = std::vector<std::atomic<Int>>(links.size());
  Int weights = 0;
  for (const Link& link : links) {
    const Int item = item_size(link.node->type.dtype);
    // A result that the threads' caches hold anyway gains nothing.
    if (&link != &links.back() && elements(link) * item < threads.count() * l2_bytes() / 2)
      return std::nullopt;
    bands->stages.push_back(
        {*link.kernel->row_kernel, link.node->inputs.size(), link.operand, item});
    weights += link.kernel->packing ? link.kernel->packing->bytes : 0;
  }
  // Every band reads all the weights.
  if (weights > l2_bytes() / 2) return std::nullopt;

  const Int total = elements(links.back());

  const Int largest = elements(std::ranges::max(links.first(links.size() - 1), {}, elements));
  const Int fewest = ceil_div(largest * bands->stages[0].item, l2_bytes());
  // More strips than threads even out their speeds, but each one starts with empty windows.
  const Int strips = threads.count() * std::clamp<Int>(fewest / (16 * Int{threads.count()}), 1, 4);
  for (const Int tighter : {2, 3, 4, 6, 10}) {
    bands->plan(total, strips, ceil_div(2 * total, tighter * fewest));
    const Int each = bands->worker_bytes();
    if (each > l2_bytes() || std::ranges::any_of(bands->strips, &std::vector<Turn>::empty))
      continue;
    if (!pays(*bands, links, threads.count())) break;
    return Kernel{.run =
                      [=](const Launch& launch) {
                        threads.for_each(strips, [&](Int strip, int worker) {
                          bands->run(launch, strip, launch.scratch + worker * each);
                        });
                      },
                  .scratch_bytes = each * threads.count(),
                  .shares = std::bind_front(&Bands::shares, bands)};
  }
  return std::nullopt;
}

RowKernel row_kernel(const Request& request, Int width, Int read,
                     const std::function<void(const Launch&, Int, Int)>& rows) {
  std::vector<bool> in_order(request.node.inputs.size());
  in_order[0] = true;
  return {
      .reads_in_order = in_order,
      .cover = [=](Run run) { return Run{run.first / width * width, round_up(run.end, width)}; },
      .reads = [=](Run run) { return Run{run.first / width * read, run.end / width * read}; },
      .run = [=](const Launch& launch,
                 Run run) { rows(launch, run.first / width, run.end / width); }};
}

}  // namespace faltung::cpu
