#include "gpu/kernels/formula.h"

#include "gpu/kernels/scalars.h"

namespace faltung::gpu {

Formula Formula::of(const Region& region, Operands in) {
  Formula formula{region.shape, {}, region.code};
  for (std::size_t i = 0; i < in.size(); ++i) {
    const DType dtype = in[i].dtype();
    const auto* literal = is_computed(dtype) ? as<Literal>(in[i]) : nullptr;
    formula.loads.push_back({Ref::operand(i).at(region.loads[i].offset, dtype), dtype,
                             region.loads[i].strides,
                             literal != nullptr ? literal->tensor() : Tensor()});
  }
  return formula;
}

DType Formula::dtype() const {
  const std::size_t first = results.empty() ? loads.size() + code.size() - 1 : results[0];
  return first < loads.size() ? loads[first].dtype : code[first - loads.size()].dtype;
}

Walk Formula::walk(const Extents& result_strides) const {
  Walk result{shape, {}};
  for (const Load& load : loads) result.strides.push_back(load.strides);
  result.strides.push_back(result_strides);
  return result;
}

std::vector<std::string> Formula::print(Source& k, const Offsets& offsets) const {
  std::vector<DType> types;
  const auto name = [](auto i) { return text("r{}", i); };
  const auto assign = [&](DType dtype, const std::string& value) {
    k.add(text("const {} {} = {};", c_type(dtype), name(types.size()), value));
    types.push_back(dtype);
  };
  for (const Load& load : loads) {
    const std::string x = text("x{}", types.size());
    if (load.literal) {
      k.value(x, load.literal);
    } else {
      k.reads(x, load.at, c_type(load.dtype));
    }
    assign(load.dtype, load.literal ? x : text("{}[{}]", x, offsets[types.size()]));
  }
  for (const auto& [kind, op, dtype, arguments] : code) {
    using enum Region::Instruction::Kind;
    const std::string first = name(arguments.front());
    const std::string last = name(arguments.back());
    const DType given = types[arguments.front()];
    if (kind == map) {
      assign(dtype, text("{}({}, {})", scalar_function(k, op, given), first, last));
    } else if (kind == where) {
      assign(dtype, text("{} ? {} : {}", first, name(arguments[1]), last));
    } else {
      assign(dtype, converted(k, first, given, dtype));
    }
  }
  if (results.empty()) return {name(types.size() - 1)};
  std::vector<std::string> names;
  std::ranges::transform(results, std::back_inserter(names), name);
  return names;
}

void store(CommandList& list, const Formula& formula, Ref to, const Extents& strides) {
  Source k(list, formula.code.empty() ? "copy" : "elementwise");
  k.writes("y", to, c_type(formula.dtype()));
  k.streams();
  for_each_position(k, formula.walk(strides), [&](const Offsets& offsets) {
    const std::vector<std::string> values = formula.print(k, offsets);
    k.size("result_step", values.size() > 1 ? product(formula.shape) : 0, 0);
    for (std::size_t i = 0; i < values.size(); ++i)
      k.add(text("y[{} * result_step + {}] = {};", i, offsets.back(), values[i]));
  });
}

void store(CommandList& list, const Formula& formula, Ref to) {
  store(list, formula, to, compact_strides(formula.shape));
}

}  // namespace faltung::gpu
