#include "cpu/strips.h"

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

Program Program::of(const PlacedRegion& placed) {
  Program program{placed.shape, {}, {}, {}};
  const Extents compact = compact_strides(program.shape);
  std::vector<DType> types;
  for (const PlacedRegion::Access& load : placed.loads) {
    const bool contiguous = load.strides == compact;
    const Int period = period_of(program.shape, load.strides);
    types.push_back(load.dtype);
    program.loads.push_back(
        {load, item_size(load.dtype), contiguous, !contiguous && period <= kStrip ? period : 0});
  }
  for (const Region::Instruction& step : placed.code) {
    using enum Region::Instruction::Kind;
    const std::vector<int>& args = step.arguments;
    Instruction instruction{
        nullptr, types[args[0]], step.dtype, {args[0], args[args.size() / 2], args.back()}};
    if (step.kind == map) instruction.loop = map_loop(step.op, instruction.from);
    if (step.kind == where) instruction.loop = simd::where_loop(item_size(step.dtype));
    program.code.push_back(instruction);
    types.push_back(step.dtype);
  }
  for (std::size_t i = 0; i < placed.results.size(); ++i) {
    program.result = placed.stores[i];
    program.code[placed.results[i] - placed.loads.size()].result = program.result;
  }
  assign_slots(program);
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
    gather(load, program.shape, load.address(launch).as<std::byte>(), 0,
           std::min(kStrip + load.period, product(program.shape)), slot(i));
  }
}

std::byte* Strips::slot(std::size_t reg) const { return slots_ + program_.slots[reg] * kSlotBytes; }

const std::byte* Strips::fetch(std::size_t operand, Int first, Int count) const {
  const Load& load = program_.loads[operand];
  const std::byte* data = load.address(launch_).as<std::byte>();
  if (load.contiguous) return data + first * load.item;
  if (load.period > 0) return slot(operand) + first % load.period * load.item;
  gather(load, program_.shape, data, first, count, slot(operand));
  return slot(operand);
}

const std::byte* Strips::compute(Int first, Int count) const {
  std::size_t reg = 0;
  for (; reg < program_.loads.size(); ++reg) registers_[reg] = fetch(reg, first, count);
  const bool in_cache = program_.loads[0].operand == Load::kResult;
  const Int item = program_.result ? item_size(program_.result->dtype) : 0;
  const std::byte* out =
      program_.result ? program_.result->address(launch_).as<std::byte>() + first * item : nullptr;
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
    result = instruction.result
                 ? instruction.result->address(launch_).as<std::byte>() + first * item
                 : slot(reg);
    if (out != nullptr && !in_cache) prefetch(out, from, to, item);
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

}  // namespace faltung::cpu
