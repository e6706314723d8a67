#include "cpu/vector_program.h"

namespace faltung::cpu {
namespace {

using simd::VectorOp;
using Code = VectorOp::Code;
using Instruction = Region::Instruction;

/// The machine's own code for an operation, and its code if the accumulator is the second operand.
struct Codes {
  Scalar op;
  Code code;
  std::optional<Code> swapped{};
};

Codes codes_for(Scalar op) {
  constexpr auto kCodes = std::to_array<Codes>({
      {Scalar::negative, Code::negative},
      {Scalar::abs, Code::abs},
      {Scalar::square, Code::square},
      {Scalar::relu, Code::relu},
      {Scalar::sqrt, Code::sqrt},
      {Scalar::exp, Code::exp},
      {Scalar::sigmoid, Code::sigmoid},
      {Scalar::erf, Code::erf},
      {Scalar::add, Code::add, Code::add},
      {Scalar::subtract, Code::subtract, Code::subtract_from},
      {Scalar::multiply, Code::multiply, Code::multiply},
      {Scalar::divide, Code::divide, Code::divide_into},
      {Scalar::minimum, Code::minimum},
      {Scalar::maximum, Code::maximum},
      {Scalar::equal, Code::equal, Code::equal},
      {Scalar::not_equal, Code::not_equal, Code::not_equal},
      {Scalar::less, Code::less},
      {Scalar::less_equal, Code::less_equal},
  });
  const auto* found = std::ranges::find(kCodes, op, &Codes::op);
  return found != kCodes.end() ? *found : Codes{op, Code::call};
}

/// An instruction as the machine does it, with registers for operands.
struct Step {
  VectorOp op;
  /// The register that must be in the accumulator, and those that must be in memory.
  int held;
  std::vector<int> others;
};

Step step_for(const Instruction& instruction, int previous) {
  const std::vector<int>& in = instruction.arguments;
  if (instruction.kind == Instruction::Kind::where) {
    if (in[2] == previous) return {{Code::otherwise}, in[2], {in[0], in[1]}};
    return {{Code::choose}, in[0], {in[1], in[2]}};
  }
  const Codes codes = codes_for(instruction.op);
  if (codes.swapped && in[1] == previous) return {{*codes.swapped}, in[1], {in[0]}};
  Step step{{codes.code}, in[0], {in.begin() + 1, in.end()}};
  if (codes.code == Code::call) step.op.loop = map_loop(instruction.op, DType::float32);
  return step;
}

/// Whether all values are float32, except for comparisons that only choose between them.
bool computes_in_float32(const PlacedRegion& placed) {
  std::vector<DType> types;
  for (const PlacedRegion::Access& load : placed.loads) types.push_back(load.dtype);
  const auto is_float32 = [&](int reg) { return types[reg] == DType::float32; };
  if (std::ranges::count(types, DType::float32) != std::ssize(types)) return false;
  for (const Instruction& instruction : placed.code) {
    const bool chooses = instruction.kind == Instruction::Kind::where;
    const auto values = std::span(instruction.arguments).subspan(chooses ? 1 : 0);
    if (instruction.kind == Instruction::Kind::cast || !std::ranges::all_of(values, is_float32))
      return false;
    types.push_back(instruction.dtype);
  }
  return std::ranges::all_of(placed.results, is_float32);
}

/// Makes one operation of each maximum and minimum in a row, if their bounds are scalars.
void merge_clamps(std::vector<VectorOp>& code, const PlacedRegion& placed) {
  const auto is_bound = [&](const VectorOp& op, Code kind) {
    return op.code == kind && op.a >= 0 &&
           std::ranges::all_of(placed.loads[op.a].strides, [](Int stride) { return stride == 0; });
  };
  for (auto op = code.begin(); op + 1 < code.end(); ++op) {
    if (!is_bound(op[0], Code::maximum) || !is_bound(op[1], Code::minimum)) continue;
    op[1] = {Code::clamp, op[0].a, op[1].a};
    op = code.erase(op);
  }
}

/// Nothing if it needs too many temporaries.
std::optional<std::vector<VectorOp>> assemble(const PlacedRegion& placed) {
  const int loads = static_cast<int>(placed.loads.size());
  std::vector<Step> steps;
  // For each register, the last instruction that reads it from memory.
  std::vector<int> last_read(loads + placed.code.size(), -1);
  const auto previous = [&](int i) { return i > 0 ? loads + i - 1 : -1; };
  for (int i = 0; i < std::ssize(placed.code); ++i) {
    const Step& step = steps.emplace_back(step_for(placed.code[i], previous(i)));
    if (step.held != previous(i)) last_read[step.held] = i;
    for (const int reg : step.others) last_read[reg] = i;
  }

  std::vector<VectorOp> code;
  std::vector<int> places = axis_range(0, static_cast<int>(last_read.size()));
  std::array<int, VectorOp::kTemporaries> needed_until{};
  const Code keep = placed.sums ? Code::accumulate : Code::store;
  for (int k = 0; k < std::ssize(placed.results); ++k) {
    if (placed.results[k] < loads)
      code.insert(code.end(), {{Code::load, placed.results[k]}, {keep, loads + k}});
  }
  for (int i = 0; i < std::ssize(steps); ++i) {
    auto [op, held, others] = steps[i];
    if (held != previous(i)) code.push_back({Code::load, places[held]});
    if (!others.empty()) op = {op.code, places[others.front()], places[others.back()], op.loop};
    code.push_back(op);
    const int reg = loads + i;
    for (int k = 0; k < std::ssize(placed.results); ++k) {
      if (placed.results[k] == reg) code.push_back({keep, loads + k});
    }
    if (last_read[reg] < 0) continue;
    auto* free = std::ranges::find_if(needed_until, [&](int until) { return until <= i; });
    if (free == needed_until.end()) return {};
    *free = last_read[reg];
    places[reg] = -1 - static_cast<int>(free - needed_until.begin());
    code.push_back({Code::store, places[reg]});
  }
  merge_clamps(code, placed);
  return code;
}

}  // namespace

std::optional<VectorProgram> VectorProgram::of(const PlacedRegion& placed) {
  VectorProgram program;
  program.shape_ = placed.shape;
  program.streams_ = bytes_for<float>(product(placed.shape)) > cost::kStreamedArray * l2_bytes();
  program.arrays_ = placed.loads;
  program.arrays_.insert(program.arrays_.end(), placed.stores.begin(), placed.stores.end());
  const auto in_rows = [](const PlacedRegion::Access& array) {
    return array.strides.back() == 1 || array.strides.back() == 0;
  };
  if (std::ssize(program.arrays_) > simd::kMostVectorOperands || !computes_in_float32(placed) ||
      !std::ranges::all_of(program.arrays_, in_rows))
    return {};
  std::optional<std::vector<VectorOp>> code = assemble(placed);
  if (!code) return {};
  program.code_ = *std::move(code);
  return program;
}

bool VectorProgram::fills_vectors() const {
  const Int width = shape_.back();
  const Int padded = round_up(width, simd::gemm_config<float>().lanes);
  const bool tall = shape_.end()[-2] >= 8 || width >= 64;
  return product(shape_) == width || (tall && 4 * width >= 3 * padded);
}

void VectorProgram::run_matrix(const Launch& launch, Run first, Int rows, std::size_t axis,
                               Int step) const {
  simd::VectorOperand operands[simd::kMostVectorOperands];
  for (std::size_t k = 0; k < arrays_.size(); ++k) {
    const PlacedRegion::Access& array = arrays_[k];
    operands[k] = {array.address(launch).as<float>(), step * array.strides[axis],
                   array.strides.back(),
                   streams_ && array.operand != PlacedRegion::Access::kResult};
  }
  Int rest = first.first;
  for (std::size_t i = shape_.size(); rest > 0; rest /= shape_[i]) {
    const Int position = rest % shape_[--i];
    for (std::size_t k = 0; k < arrays_.size(); ++k)
      operands[k].data += position * arrays_[k].strides[i];
  }
  machine_(code_, {operands, arrays_.size()}, rows, first.end - first.first);
}

void VectorProgram::run_flat(const Launch& launch, Run run) const {
  const Int width = shape_.back();
  const Int first = std::min(round_up(run.first, width), run.end);
  const Int rows = (run.end - first) / width;
  const Int end = first + rows * width;
  if (run.first < first) this->run(launch, {{run.first, first}});
  if (rows > 0) this->run(launch, {{first, first + width}, rows, width});
  if (end < run.end) this->run(launch, {{end, run.end}});
}

void VectorProgram::run(const Launch& launch, Runs runs) const {
  const std::size_t last = shape_.size() - 1;
  const Int width = shape_[last];
  const Int height = shape_[last - 1];
  const Int length = runs.first.end - runs.first.first;
  const Int stride = runs.rows > 1 ? runs.stride : width;
  for (Int start = runs.first.first, left = runs.rows; left > 0;) {
    const Run run{start, start + length};
    const Int room = width - start % width - length;
    Int rows = 1;
    if (room < 0) {
      run_flat(launch, run);
    } else if (stride % width == 0) {
      rows = std::min(left, ceil_div(height - start / width % height, stride / width));
      run_matrix(launch, run, rows, last - 1, stride / width);
    } else {
      rows = std::min(left, room / stride + 1);
      run_matrix(launch, run, rows, last, stride);
    }
    start += rows * stride;
    left -= rows;
  }
}

}  // namespace faltung::cpu
