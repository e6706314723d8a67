#include "cpu/region.h"

#include "cpu/copy.h"

namespace faltung::cpu {
namespace {

// Two strips of the widest type, so that a repeating operand can be read from any phase.
constexpr Int kSlotBytes = 2 * kStrip * 8 + 64;

using Load = Program::Load;

/// Gives each register a slot, and reuses the slot of a result that is no longer needed.
void assign_slots(Program& program) {
  const int loads = static_cast<int>(program.loads.size());
  std::vector<std::size_t> last_use(loads + program.code.size());
  for (std::size_t i = 0; i < program.code.size(); ++i) {
    for (const int argument : program.code[i].arguments) last_use[argument] = i;
  }
  for (const Load& load : program.loads) {
    program.slots.push_back(load.contiguous ? 0 : program.slot_count++);
  }
  std::vector<int> free;
  for (std::size_t i = 0; i < program.code.size(); ++i) {
    if (free.empty()) free.push_back(program.slot_count++);
    program.slots.push_back(free.back());
    free.pop_back();
    for (const int argument : program.code[i].arguments) {
      const int slot = program.slots[argument];
      if (argument >= loads && last_use[argument] == i && !contains(free, slot))
        free.push_back(slot);
    }
  }
}

/// Copies `count` elements of a strided operand, from flat position `first` on, into a strip.
void gather(const Load& load, const Extents& shape, const std::byte* data, Int first, Int count,
            std::byte* strip) {
  const Int width = shape.back();
  const Int height = shape.end()[-2];
  while (count > 0) {
    Int source = 0;
    Int rest = first;
    for (std::size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) {
      source += rest % shape[axis] * load.strides[axis];
    }
    const Int columns = std::min(count, width - first % width);
    const Int rows = columns < width ? 1 : std::min(count / width, height - first / width % height);
    copy_matrix(load.item, data + source * load.item, strip, {rows, load.strides.end()[-2], width},
                {columns, load.strides.back(), 1});
    first += rows * columns;
    count -= rows * columns;
    strip += rows * columns * load.item;
  }
}

void prefetch(const void* data, Int first, Int end, Int item) {
  for (Int byte = first * item; byte < end * item; byte += 64)
    __builtin_prefetch(static_cast<const char*>(data) + byte);
}

/// After how many elements an operand with these strides repeats.
Int period_of(const Extents& shape, const Extents& strides) {
  const auto varies = std::ranges::find_if(strides, [](Int stride) { return stride != 0; });
  return product(std::span(shape).subspan(varies - strides.begin()));
}

}  // namespace

Program Program::of(const Region& region, Operands in, const std::vector<int>& results) {
  Program program{region.shape, {}, {}, {}};
  std::vector<Extents> strides;
  for (const Strided& load : region.loads) strides.push_back(load.strides);
  merge_axes(program.shape, strides);
  // Gathering works on matrices.
  while (program.shape.size() < 2) {
    for (Extents& s : strides) s.insert(s.begin(), s.empty() ? 1 : s[0] * program.shape[0]);
    program.shape.insert(program.shape.begin(), 1);
  }
  const Extents compact = compact_strides(program.shape);
  std::vector<DType> types;
  for (std::size_t i = 0; i < in.size(); ++i) {
    const bool contiguous = strides[i] == compact;
    const Int period = period_of(program.shape, strides[i]);
    types.push_back(in[i].dtype());
    program.loads.push_back({static_cast<int>(i), item_size(types[i]), region.loads[i].offset,
                             strides[i], contiguous, !contiguous && period <= kStrip ? period : 0});
  }
  for (const Region::Instruction& step : region.code) {
    using enum Region::Instruction::Kind;
    const std::vector<int>& args = step.arguments;
    Instruction instruction{
        nullptr, types[args[0]], step.dtype, {args[0], args[args.size() / 2], args.back()}};
    if (step.kind == map) instruction.loop = map_loop(step.op, instruction.from);
    if (step.kind == where) instruction.loop = simd::where_loop(item_size(step.dtype));
    program.code.push_back(instruction);
    types.push_back(step.dtype);
  }
  for (Int i = 0; i < std::ssize(results); ++i) {
    program.result_item = item_size(types[results[i]]);
    program.code[results[i] - in.size()].result = i * product(region.shape) * program.result_item;
  }
  assign_slots(program);
  return program;
}

Program Program::of_epilogue(const Node& node) {
  const WithEpilogue& fused = *as<WithEpilogue>(node);
  const Region& region = fused.program.value();
  const int first = static_cast<int>(fused.first_program_operand());
  // The first operand stands in for the product, whose type it has.
  Exprs in = {node.inputs[0]};
  in.insert(in.end(), node.inputs.begin() + first, node.inputs.end());
  Program program = of(region, in, {region.last_register()});
  for (Load& load : program.loads)
    load.operand = load.operand == 0 ? kResult : first + load.operand - 1;
  return program;
}

Int Program::scratch_bytes() const {
  return round_up(std::ssize(slots) * Int{sizeof(void*)}, 64) + slot_count * kSlotBytes;
}

Strips::Strips(const Program& program, const Launch& launch, Scratch scratch)
    : program_(program),
      launch_(launch),
      registers_(scratch.take<const void*>(std::ssize(program.slots))),
      slots_(scratch.take<std::byte>(program.slot_count * kSlotBytes)) {
  for (std::size_t i = 0; i < program.loads.size(); ++i) {
    const Load& load = program.loads[i];
    if (load.period == 0) continue;
    gather(load, program.shape, start_of(load), 0,
           std::min(kStrip + load.period, product(program.shape)), slot(i));
  }
}

std::byte* Strips::slot(std::size_t reg) const { return slots_ + program_.slots[reg] * kSlotBytes; }

const std::byte* Strips::start_of(const Load& load) const {
  const Address data = load.operand == Program::kResult ? launch_.out : launch_.in[load.operand];
  return data.as<std::byte>() + load.offset * load.item;
}

const std::byte* Strips::fetch(std::size_t operand, Int first, Int count) const {
  const Load& load = program_.loads[operand];
  const std::byte* data = start_of(load);
  if (load.contiguous) return data + first * load.item;
  if (load.period > 0) return slot(operand) + first % load.period * load.item;
  gather(load, program_.shape, data, first, count, slot(operand));
  return slot(operand);
}

const std::byte* Strips::compute(Int first, Int count) const {
  std::size_t reg = 0;
  for (; reg < program_.loads.size(); ++reg) registers_[reg] = fetch(reg, first, count);
  const bool in_cache = program_.loads[0].operand == Program::kResult;
  std::byte* result = nullptr;
  for (const Program::Instruction& instruction : program_.code) {
    // Only the first loop to touch an operand waits for memory, and nothing would be fetched
    // during the others. So each loop is preceded by its share of the next strip's prefetches.
    const Int step = &instruction - program_.code.data();
    const Int from = count + count * step / std::ssize(program_.code);
    const Int to = count + count * (step + 1) / std::ssize(program_.code);
    for (std::size_t i = in_cache ? 1 : 0; i < program_.loads.size(); ++i) {
      if (program_.loads[i].contiguous) prefetch(registers_[i], from, to, program_.loads[i].item);
    }
    result = slot(reg);
    if (const Int item = program_.result_item; item > 0) {
      std::byte* out = launch_.out.as<std::byte>() + first * item;
      if (instruction.result) result = out + *instruction.result;
      if (!in_cache) prefetch(out, from, to, item);
    }
    const auto [a, b, c] = instruction.arguments;
    if (instruction.loop != nullptr) {
      instruction.loop(registers_[a], registers_[b], registers_[c], result, count);
    } else {
      convert(registers_[a], instruction.from, result, instruction.to, count);
    }
    registers_[reg++] = result;
  }
  return result;
}

void Strips::store(Run run) const {
  for (Int first = run.first; first < run.end; first += kStrip)
    compute(first, std::min(kStrip, run.end - first));
}

Kernel region_kernel(const Request& request) {
  const auto* joint = as<JointRegion>(request.node);
  const Region& region = joint != nullptr ? joint->region : *as<Region>(request.node);
  const Threads& threads = request.threads;
  if (region.code.empty()) {
    const Int item = item_size(request.dtype());
    const StridedCopy copy(item, region.shape, region.loads[0].strides,
                           compact_strides(region.shape));
    return {[=, offset = region.loads[0].offset * item](const Launch& launch) {
      copy(threads, launch.in[0].as<std::byte>() + offset, launch.out.as<std::byte>());
    }};
  }

  const std::vector<int> results =
      joint != nullptr ? joint->results : std::vector{region.last_register()};
  const Program program = Program::of(region, request.node.inputs, results);
  const Int total = product(region.shape);
  // Longer runs on large arrays, to spread the cost of starting one.
  const Int run =
      Threads::kTaskElements * std::clamp<Int>(total / (32 * Threads::kTaskElements), 1, 8);
  const Int tasks = ceil_div(total, run);
  const Int each = program.scratch_bytes();
  const auto compute = [=](const Launch& launch, Run part) {
    Strips(program, launch, Scratch(launch.scratch.as<std::byte>())).store(part);
  };
  RowKernel row_kernel{.reads_in_order = {},
                       .cover = std::identity(),
                       .reads = std::identity(),
                       .run = compute,
                       .scratch_bytes = each};
  for (const Load& load : program.loads)
    row_kernel.reads_in_order.push_back(load.contiguous && load.offset == 0);
  return {.run =
              [=](const Launch& launch) {
                threads.for_each(tasks, [&](Int task, int worker) {
                  compute({launch.in, launch.out, launch.scratch + worker * each},
                          {task * run, std::min(total, (task + 1) * run)});
                });
              },
          .scratch_bytes = each * std::min<Int>(tasks, threads.count()),
          .row_kernel = results.size() == 1 ? std::optional(row_kernel) : std::nullopt};
}

}  // namespace faltung::cpu
