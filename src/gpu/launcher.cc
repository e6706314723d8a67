#include "gpu/launcher.h"

#include <bit>

namespace faltung::gpu {
namespace {

// CUDA's limit on the second axis of a launch, which NVIDIA's OpenCL shares.
constexpr Int kMostGroupsDown = 65535;
// Below this many items, idle ones cost nothing.
constexpr Int kFewItems = 4096;
constexpr Int kSquareWidth = 16;

struct Geometry {
  std::array<Int, 3> groups;
  Int width, height;
};

/// The widest of a few widths that leaves few items idle. Some drivers build once more for each.
Int group_width(const Dispatch& dispatch, Int size) {
  const auto items = [&](Int width) {
    return round_up(dispatch.columns, width) * round_up(dispatch.rows, size / width);
  };
  const Int square = std::min(kSquareWidth, size);
  if (items(square) <= kFewItems) return square;
  Int best = dispatch.tiling == Dispatch::Tiling::square ? square : size;
  for (Int width = best / 4; width > 0; width /= 4) {
    if (items(width) * 5 < items(best) * 4) best = width;
  }
  return best;
}

Geometry geometry_of(const Dispatch& dispatch, const Program& program) {
  const auto size = static_cast<Int>(
      std::bit_floor<std::uint64_t>(std::min(kGroupSize, program.largest_group())));
  const bool whole_groups = dispatch.tiling == Dispatch::Tiling::groups;
  const bool is_one_row = whole_groups || dispatch.tiling == Dispatch::Tiling::line;
  const Int width = is_one_row ? size : group_width(dispatch, size);
  const Int down = ceil_div(dispatch.rows, size / width);
  const Int layers = ceil_div(down, kMostGroupsDown);
  return {{ceil_div(dispatch.columns, whole_groups ? 1 : width), ceil_div(down, layers), layers},
          width,
          size / width};
}

class Launcher {
 public:
  Launcher(Context& context, std::vector<Command> commands, const Node& node)
      : context_(context),
        commands_(std::move(commands)),
        programs_(commands_.size()),
        op_(node.op->name()),
        node_(node.name) {}

  void run(const Launch& launch) {
    for (std::size_t i = 0; i < commands_.size(); ++i) {
      if (auto* dispatch = std::get_if<Dispatch>(&commands_[i])) {
        if (programs_[i] == nullptr) {
          programs_[i] = &context_.program(dispatch->name, dispatch->source);
          dispatch->source = std::string();
        }
        run(*dispatch, *programs_[i], launch);
      } else {
        const auto& [gemm, a, b, c] = std::get<Product>(commands_[i]);
        context_.driver().gemm(gemm, find(a, launch), find(b, launch), find(c, launch));
      }
    }
  }

 private:
  Address find(const Ref& ref, const Launch& launch) const {
    using enum Ref::Kind;
    if (ref.kind == fault) return context_.fault();
    if (ref.kind == operand) return launch.in[ref.index] + ref.offset;
    return (ref.kind == result ? launch.out : launch.scratch) + ref.offset;
  }

  void run(const Dispatch& dispatch, Program& program, const Launch& launch) {
    arguments_.clear();
    const auto add = [&]<class T>(const T& argument) {
      if constexpr (std::is_same_v<T, Ref>) {
        arguments_.emplace_back(find(argument, launch));
      } else if constexpr (std::is_same_v<T, StepNumber>) {
        if (step_ < 0) step_ = context_.step_number(op_ + ": ", in_node(node_));
        arguments_.emplace_back(step_);
      } else {
        arguments_.emplace_back(argument);
      }
    };
    for (const auto& argument : dispatch.arguments) std::visit(add, argument);
    const auto [groups, width, height] = geometry_of(dispatch, program);
    program.launch(arguments_, groups, width, height);
  }

  Context& context_;
  std::vector<Command> commands_;
  std::vector<Program*> programs_;
  std::vector<Argument> arguments_;
  std::string op_, node_;
  std::int32_t step_ = -1;
};

}  // namespace

std::function<void(const Launch&)> launcher(Context& context, std::vector<Command> commands,
                                            const Node& node) {
  return [shared = std::make_shared<Launcher>(context, std::move(commands), node)](
             const Launch& launch) { shared->run(launch); };
}

}  // namespace faltung::gpu
