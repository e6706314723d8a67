// Runs a fused region: a strip of elements at a time goes through one precompiled loop after
// another, without leaving the L1 cache.
#include "cpu/copy.h"
#include "cpu/kernels.h"
#include "passes/fused.h"

namespace faltung::cpu {
namespace {

// 2 kB of floats: long enough to hide a call, short enough for a dozen registers in L1.
constexpr Int kStrip = 512;
constexpr Int kSlotBytes = kStrip * 8;

struct Load {
  enum class Kind : std::uint8_t { contiguous, uniform, strided };
  Kind kind;
  Int item, offset;
  Extents strides;
};

struct Instruction {
  /// Null for a cast.
  simd::Loop loop;
  DType from, to;
  std::array<int, 3> arguments;
};

struct Program {
  Extents shape;
  std::vector<Load> loads;
  std::vector<Instruction> code;
  /// The strip of scratch that holds each register.
  std::vector<int> slots;
  int slot_count = 0;
};

/// Gives each register a slot, and reuses the slot of a result that is no longer needed.
void assign_slots(Program& program) {
  const int loads = static_cast<int>(program.loads.size());
  std::vector<std::size_t> last_use(loads + program.code.size());
  for (std::size_t i = 0; i < program.code.size(); ++i) {
    for (const int argument : program.code[i].arguments) last_use[argument] = i;
  }
  for (const Load& load : program.loads) {
    program.slots.push_back(load.kind == Load::Kind::contiguous ? 0 : program.slot_count++);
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

Program translate(const Region& region, Operands in) {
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
    auto kind = Load::Kind::strided;
    if (std::ranges::all_of(strides[i], std::logical_not{})) kind = Load::Kind::uniform;
    if (strides[i] == compact) kind = Load::Kind::contiguous;
    types.push_back(in[i].dtype());
    program.loads.push_back({kind, item_size(types[i]), region.loads[i].offset, strides[i]});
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
  assign_slots(program);
  return program;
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

void run(const Program& program, const Launch& launch, Scratch scratch, Int begin, Int end) {
  const auto** registers = scratch.take<const void*>(std::ssize(program.slots));
  auto* slots = scratch.take<std::byte>(program.slot_count * kSlotBytes);
  const auto slot = [&](std::size_t reg) { return slots + program.slots[reg] * kSlotBytes; };
  std::byte* out = launch.out.as<std::byte>();
  const Int out_item = item_size(program.code.back().to);
  for (Int first = begin; first < end; first += kStrip) {
    const Int count = std::min(kStrip, end - first);
    std::size_t reg = 0;
    for (const Load& load : program.loads) {
      const std::byte* data = launch.in[reg].as<std::byte>() + load.offset * load.item;
      if (load.kind == Load::Kind::contiguous) {
        registers[reg++] = data + first * load.item;
        continue;
      }
      if (load.kind == Load::Kind::strided || first == begin) {
        gather(load, program.shape, data, first, count, slot(reg));
      }
      registers[reg] = slot(reg);
      ++reg;
    }
    for (const Instruction& instruction : program.code) {
      std::byte* result = &instruction == &program.code.back() ? out + first * out_item : slot(reg);
      const auto [a, b, c] = instruction.arguments;
      if (instruction.loop != nullptr) {
        instruction.loop(registers[a], registers[b], registers[c], result, count);
      } else {
        convert(registers[a], instruction.from, result, instruction.to, count);
      }
      registers[reg++] = result;
    }
  }
}

}  // namespace

Kernel region_kernel(const Request& request) {
  const Region& region = *as<Region>(request.node);
  const Threads& threads = request.threads;
  if (region.code.empty()) {
    const Int item = item_size(request.dtype());
    const StridedCopy copy(item, region.shape, region.loads[0].strides,
                           compact_strides(region.shape));
    return {[=, offset = region.loads[0].offset * item](const Launch& launch) {
      copy(threads, launch.in[0].as<std::byte>() + offset, launch.out.as<std::byte>());
    }};
  }

  const Program program = translate(region, request.node.inputs);
  const Int total = product(region.shape);
  const Int tasks = ceil_div(total, Threads::kTaskElements);
  const Int each = round_up(std::ssize(program.slots) * Int{sizeof(void*)}, 64) +
                   program.slot_count * kSlotBytes;
  return {.run =
              [=](const Launch& launch) {
                threads.for_each(tasks, [&](Int task, int worker) {
                  const Int begin = task * Threads::kTaskElements;
                  run(program, launch, Scratch(launch.scratch.as<std::byte>() + worker * each),
                      begin, std::min(total, begin + Threads::kTaskElements));
                });
              },
          .scratch_bytes = each * std::min<Int>(tasks, threads.count())};
}

}  // namespace faltung::cpu
