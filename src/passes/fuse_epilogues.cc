#include <faltung/array.h>

#include "functions/pool.h"
#include "ops/conv.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "passes/fused.h"
#include "passes/passes.h"
#include "passes/rules.h"

namespace faltung {
namespace {

/// A product that can take on more work at its store, taken apart.
struct Host {
  WithEpilogue op;
  Expr a, b, bias, residual;
  std::string name;

  /// False if the node was no such product.
  explicit operator bool() const { return op.product != nullptr; }

  static Host of(const Expr& x) {
    const Exprs& in = x.node().inputs;
    if (const auto* op = as<WithEpilogue>(x)) {
      return Host{*op,
                  in[0],
                  in[1],
                  op->has_bias ? in[2] : Expr(),
                  op->has_residual ? in.back() : Expr(),
                  x.name()};
    }
    const Conv* conv = as<Conv>(x);
    const bool stores_rows = conv != nullptr ? conv->pass != ConvPass::weight_grad
                                             : as<Matmul>(x) != nullptr && is_float(x.dtype());
    if (!stores_rows) return {};
    return Host{{x.node().op}, in[0], in[1], {}, {}, x.name()};
  }

  static Host read_once(const Expr& x, const Facts& facts) {
    const Expr source = rules::before_batch_reshape(x, facts);
    return facts.read_once(x) ? of(source) : Host{};
  }

  Expr build() {
    op.has_bias = static_cast<bool>(bias);
    op.has_residual = static_cast<bool>(residual);
    Exprs in = {a, b, bias, residual};
    std::erase_if(in, std::logical_not{});
    const NameScope scope(name);
    return in.size() == 2 && !op.clamps() ? make_node(op.product, in) : make(op, in);
  }
};

Expr fuse_add(const Expr& x, const Facts& facts, bool as_bias) {
  if (!is_map(x, Scalar::add) || facts.free_in_regions(x)) return {};
  for (const std::size_t i : {0, 1}) {
    Host host = Host::read_once(operand(x, i), facts);
    if (!host || host.op.clamps()) continue;
    const Expr& other = operand(x, 1 - i);
    const int axis = host.op.channel_axis(x.ndim());
    if (as_bias && !host.bias && rules::varies_only_along(other, axis)) {
      const Expr vector = rules::before_broadcast(other).reshape({-1});
      if (vector.shape(0) != x.shape(axis)) continue;
      host.bias = vector;
      return host.build().reshape(x.shape());
    }
    if (!as_bias && !host.residual && !as<Broadcast>(other)) {
      host.residual = other.reshape(rules::before_batch_reshape(operand(x, i), facts).shape());
      return host.build().reshape(x.shape());
    }
  }
  return {};
}

Expr fuse_bias(const Expr& x, const Facts& facts) { return fuse_add(x, facts, true); }
Expr fuse_residual(const Expr& x, const Facts& facts) { return fuse_add(x, facts, false); }

Expr fuse_clamp(const Expr& x, const Facts& facts) {
  if (!as<Map>(x) || facts.free_in_regions(x)) return {};
  Host host = Host::read_once(operand(x), facts);
  if (!host || !rules::narrow_bounds(x, host.op.low, host.op.high)) return {};
  return host.build().reshape(x.shape());
}

bool is_transpose(const Expr& x, Channels to) {
  const auto* op = as<Transpose>(x);
  if (op == nullptr || x.ndim() < 3) return false;
  const Axes order = channels_last_order(x.ndim());
  return op->order == (to == Channels::last ? order : inverse(order));
}

// Kernels read channels-first data an output tile at a time, which saves a pass over the whole
// tensor.
Expr read_channels_first(const Expr& x, const Facts& /*facts*/) {
  Exprs in = x.node().inputs;
  const auto absorb = [&](std::size_t i, Channels& layout) {
    if (layout != Channels::last || !is_transpose(in[i], Channels::last)) return false;
    layout = Channels::first;
    in[i] = operand(operand(x, i));
    return true;
  };
  if (const auto* pool = as<Pool>(x); pool != nullptr && is_float(x.dtype())) {
    Pool op = *pool;
    return absorb(0, op.layouts.x) ? make(op, in) : Expr();
  }
  const auto* fused = as<WithEpilogue>(x);
  const Conv* conv = fused != nullptr ? as<Conv>(*fused->product) : as<Conv>(x);
  if (conv == nullptr) return {};
  Conv op = *conv;
  if (!absorb(0, op.operand_layout(0)) &&
      !(op.pass == ConvPass::weight_grad && absorb(1, op.operand_layout(1)))) {
    return {};
  }
  if (fused == nullptr) return make(op, in);
  WithEpilogue outer = *fused;
  outer.product = make_op(op);
  return make(outer, in);
}

Expr write_channels_first(const Expr& x, const Facts& facts) {
  if (!is_transpose(x, Channels::first) || !facts.read_once(operand(x)) || !is_float(x.dtype()))
    return {};
  const Expr& source = operand(x);
  if (const auto* pool = as<Pool>(source); pool != nullptr && pool->layouts.y == Channels::last) {
    Pool op = *pool;
    op.layouts.y = Channels::first;
    const NameScope scope(source.name());
    return make(op, source.node().inputs);
  }
  Host host = Host::of(source);
  if (!host || as<Conv>(*host.op.product) == nullptr) return {};
  Conv op = *as<Conv>(*host.op.product);
  if (std::exchange(op.result_layout(), Channels::first) != Channels::last) return {};
  // The residual must then be channels-first too, which is free only if it came that way.
  if (host.residual) {
    if (!is_transpose(host.residual, Channels::last)) return {};
    host.residual = Expr(operand(host.residual));
  }
  host.op.product = make_op(op);
  return host.build();
}

Expr fuse_program(const Expr& x, const Facts& facts) {
  const auto* region = as<Region>(x);
  if (region == nullptr || region->code.empty() || count(x) == 0) return {};
  for (int i = 0; i < std::ssize(region->loads); ++i) {
    const Expr& y = operand(x, i);
    WithEpilogue op = Host::of(y).op;
    if (!op.product || op.program || !facts.read_once(y) || y.dtype() != x.dtype() ||
        !region->loads[i].is_all_of(count(y)) || op.channel_axis(y.ndim()) != y.ndim() - 1) {
      continue;
    }
    // The product trades places with the first load.
    Region& program = op.program.emplace(*region);
    Exprs operands = x.node().inputs;
    std::swap(operands[0], operands[i]);
    std::swap(program.loads[0], program.loads[i]);
    program.loads[0] = Strided::compact(program.shape);
    for (Region::Instruction& instruction : program.code) {
      for (int& argument : instruction.arguments) {
        if (argument == 0 || argument == i) argument = i - argument;
      }
    }
    Exprs in = y.node().inputs;
    in.insert(in.end(), operands.begin() + 1, operands.end());
    const NameScope scope(y.name());
    return make(op, in).reshape(x.shape());
  }
  return {};
}

}  // namespace

Exprs fuse_programs(const Exprs& outputs, const PassContext& context) {
  return rewrite(outputs, std::to_array<Rule>({{"fuse_program", fuse_program}}), context);
}

Exprs fuse_epilogues(const Exprs& outputs, const PassContext& context) {
  constexpr auto kRules = std::to_array<Rule>({
      {"fuse_bias", fuse_bias},
      {"fuse_residual", fuse_residual},
      {"fuse_clamp", fuse_clamp},
      {"read_channels_first", read_channels_first},
      {"write_channels_first", write_channels_first},
  });
  return rewrite(outputs, kRules, context);
}

}  // namespace faltung
