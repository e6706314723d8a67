// From a call's arguments to the plan that serves them.
#include <faltung/function.h>

#include "functions/promote.h"
#include "ops/annotations.h"
#include "ops/interrupt.h"
#include "passes/passes.h"
#include "runtime/float_mode.h"
#include "runtime/function_impl.h"
#include "runtime/reference.h"

namespace faltung {
namespace {

constexpr std::array<std::string_view, 4> kMathNames = {"strict", "default", "fast", "bfloat16"};
// Sizes of 1, and odd and even ones, may each need a graph of their own.
constexpr std::size_t kMostTracedGraphs = 8;

std::string quoted_names(const Exprs& inputs) {
  std::vector<std::string> names;
  for (const Expr& x : inputs) names.push_back(text("\"{}\"", x.name()));
  return names.empty() ? "none" : join(names, ", ");
}

void check_leaves(const Exprs& inputs, const Exprs& outputs) {
  NodeSet listed;
  for (const Expr& x : inputs) {
    if (!as<Input>(x)) fail("{} {} is not an input", x.node().op->name(), x);
    if (!listed.insert(&x.node())) fail("the input \"{}\" is listed twice", x.name());
  }
  for (const Expr& x : topological_order(outputs)) {
    if (as<Input>(x) && !listed.contains(&x.node())) {
      fail("the outputs need the input \"{}\", which is not among the inputs ({})", x.name(),
           quoted_names(inputs));
    }
  }
}

/// The value of each named size, from the arguments' shapes.
Bindings match_shapes(const Exprs& inputs, const Function::Arguments& arguments) {
  const auto refuse = [&](std::size_t i, const std::string& why) {
    fail<ShapeError>("input \"{}\" has the shape {} but must have {}{}", inputs[i].name(),
                     arguments[i].shape(), inputs[i].shape(), why);
  };
  Bindings sizes;
  std::map<std::string, std::string> sources;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Extents& given = arguments[i].shape();
    if (std::ssize(given) != inputs[i].ndim()) refuse(i, "");
    for (int axis = 0; axis < inputs[i].ndim(); ++axis) {
      const std::optional<std::string> name = inputs[i].shape(axis).name();
      if (!name) continue;
      const std::string& source = sources.emplace(*name, inputs[i].name()).first->second;
      const Int value = sizes.emplace(*name, given[axis]).first->second;
      if (value != given[axis])
        refuse(i, text(", where \"{}\" makes {} = {}", source, *name, value));
    }
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    Shape expected = inputs[i].shape();
    for (Size& size : expected) size = size.substitute(sizes);
    if (expected != to_shape(arguments[i].shape())) refuse(i, "");
  }
  return sizes;
}

std::string shapes_key(const Function::Arguments& arguments,
                       const std::vector<std::size_t>& optional_given) {
  Key key;
  // No stage's signature starts with a negative number.
  key.add(-1 - std::ssize(optional_given));
  for (const std::size_t i : optional_given) key.add(i);
  for (const Tensor& argument : arguments) {
    key.add(argument.shape().size());
    for (const Int size : argument.shape()) key.add(size);
  }
  return std::move(key.bytes);
}

}  // namespace

Graph with_updates(Exprs inputs, Exprs outputs, const Updates& updates) {
  Graph graph{std::move(inputs), std::move(outputs), {}};
  NodeMap<Expr> new_values;
  const auto add = [&](const Parameter& state, const Expr& value, std::string_view hint) {
    const auto [entry, first] = new_values.emplace(&state.node(), value);
    if (entry.is(value) && !first) return;
    const std::string what = text("the update of \"{}\"", state.name());
    if (!first) fail("{} is given twice, with different values{}", what, hint);
    if (value.dtype() != state.dtype())
      fail("{} is {}, not {}", what, value.dtype(), state.dtype());
    graph.updated.push_back(state);
    graph.outputs.push_back(expect_shape(value, state.shape(), what));
  };
  for (const auto& [state, value] : updates) add(state, value, "");
  for (const Expr& x : topological_order(graph.outputs)) {
    if (!as<WithUpdate>(x)) continue;
    add(Parameter(operand(x, 1)), operand(x, 2),
        "; if a batch norm is applied twice in training, concatenate its two batches");
  }
  check_leaves(graph.inputs, graph.outputs);
  return graph;
}

void check_threads(std::optional<int> threads) {
  if (threads && (*threads < 1 || *threads > 1024))
    fail("threads is {}, but must be from 1 to 1024", *threads);
}

std::string to_string(Math math) { return std::string(kMathNames[static_cast<std::size_t>(math)]); }
Math parse_math(std::string_view name) { return parse_enum<Math>("math", name, kMathNames); }

Function::Impl::Impl(Exprs inputs, const Exprs& outputs, FunctionOptions options,
                     StagedBuilder builder)
    : inputs(std::move(inputs)),
      per_shape(builder.build != nullptr),
      builder(std::move(builder)),
      options(std::move(options)) {
  if (!per_shape) this->builder.build = [outputs](const Exprs& /*bound*/) { return outputs; };
  in_context("function", [&] {
    check_threads(this->options.threads);
    if (const Int limit = this->options.cache_bytes.value_or(0); limit < 0)
      fail("cache_bytes is {}, but must not be negative", limit);
    // Refuses now what every call would refuse.
    with_updates(this->inputs, outputs, this->options.updates);
  });
  device = open_device(this->options);
}

Specialization Function::Impl::compile(Graph graph) const {
  if (!device) return {graph, compile_reference(graph)};
  HalfCompiled graphs{graph, {}, Trace()};
  graphs.optimized =
      with_layers_optimized(std::move(graph), *device, options.math, graphs.rewrites);
  return finish(std::move(graphs));
}

Specialization Function::Impl::finish(HalfCompiled graphs) const {
  Graph compiled =
      with_kernels_fused(std::move(graphs.optimized), *device, options.math, graphs.rewrites);
  return {std::move(graphs.original),
          std::make_shared<Plan>(std::move(compiled), device, options.math, arenas, graphs.rewrites,
                                 true, weight_lists)};
}

Specialization Function::Impl::build(const Exprs& declared, const Exprs& bound,
                                     const Bindings& sizes) const {
  StagedBuilder::Result built = builder.build(bound);
  if (auto* rest = std::get_if<Continuation>(&built))
    return {.graph = {bound, {}, {}}, .rest = std::move(*rest)};
  // The outputs and updates may be written on either set of inputs.
  Exprs both = declared;
  both.insert(both.end(), bound.begin(), bound.end());
  Graph graph = with_updates(both, std::get<Exprs>(built), options.updates);
  graph.outputs = bind_sizes(graph.outputs, declared, bound, sizes);
  graph.inputs = bound;
  return compile(std::move(graph));
}

Specialization Function::Impl::build_traced(const Exprs& declared, const Exprs& bound) const {
  const auto remember = [&](const std::shared_ptr<const TracedGraph>& graph) {
    const auto all = traced_graphs.lock();
    std::erase(*all, graph);
    all->insert(all->begin(), graph);
    if (all->size() > kMostTracedGraphs) all->pop_back();
  };
  const std::vector earlier = *traced_graphs.lock();
  for (const auto& each : earlier) {
    if (std::optional<HalfCompiled> graphs = each->on(bound)) {
      remember(each);
      return finish(*std::move(graphs));
    }
  }
  Specialization staged;
  TracedGraph traced(declared, bound, [&](const Exprs& in) -> std::optional<HalfCompiled> {
    StagedBuilder::Result built = builder.build(in);
    if (auto* rest = std::get_if<Continuation>(&built)) {
      staged = {.graph = {in, {}, {}}, .rest = std::move(*rest)};
      return {};
    }
    HalfCompiled graphs{with_updates(in, std::get<Exprs>(built), {}), {}, Trace()};
    graphs.optimized =
        with_layers_optimized(graphs.original, *device, options.math, graphs.rewrites);
    return graphs;
  });
  std::optional<HalfCompiled> graphs = traced.on(bound);
  if (!graphs) return staged;
  // Each graph with random numbers has streams of its own.
  if (graphs->original.updated.empty()) remember(std::make_shared<TracedGraph>(std::move(traced)));
  return finish(*std::move(graphs));
}

Specialization Function::Impl::specialize(const Arguments& arguments,
                                          const std::vector<std::size_t>& optional_given) const {
  Exprs declared = inputs;
  for (const std::size_t i : optional_given) declared.push_back(builder.optional_inputs[i]);
  Exprs bound;
  for (std::size_t i = 0; i < declared.size(); ++i) {
    Expr& x = declared[i];
    bound.push_back(input(x.name(), to_shape(arguments[i].shape()), x.dtype()));
    if (builder.any_shape.contains(x.name())) {
      Shape any(bound[i].ndim());
      std::ranges::generate(any, Size::unknown);
      x = input(x.name(), any, x.dtype());
    }
  }
  const Bindings sizes = match_shapes(declared, arguments);

  const bool traces = builder.is_pure && device && options.updates.empty() && !sizes.empty();
  return traces ? build_traced(declared, bound) : build(declared, bound, sizes);
}

void Function::Impl::trim(std::span<const PlanPtr> in_use) {
  plans.trim(in_use, options.cache_bytes);
  Int needed = 0;
  for (const PlanPtr& plan : plans.plans()) needed = std::max(needed, plan->footprint.arena);
  arenas->shrink_to(needed);
}

Function::Impl::Call Function::Impl::prepare(const Arguments& arguments) {
  const Exprs& optional = builder.optional_inputs;
  if (arguments.size() < inputs.size() || arguments.size() > inputs.size() + optional.size()) {
    fail("the function takes {} argument{} ({}) but got {}", inputs.size(),
         inputs.size() == 1 ? "" : "s", quoted_names(inputs), arguments.size());
  }
  Call call{nullptr, {}, arguments};
  std::vector<std::size_t> optional_given;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const bool is_optional = i >= inputs.size();
    const Expr& x = is_optional ? optional[i - inputs.size()] : inputs[i];
    if (is_optional && arguments[i]) optional_given.push_back(i - inputs.size());
    if (arguments[i] && arguments[i].dtype() == x.dtype()) continue;
    if (!call.converted) call.converted = arguments;
    if (is_optional && !arguments[i]) continue;
    (*call.converted)[i] = in_context(text("input \"{}\"", x.name()),
                                      [&] { return convert_argument(arguments[i], x.dtype()); });
  }
  if (call.converted) std::erase_if(*call.converted, [](const Tensor& x) { return !x; });

  const auto compile = [&] { return specialize(call.arguments(), optional_given); };
  bool is_new = false;
  std::tie(call.target, is_new) =
      plans.get(shapes_key(call.arguments(), optional_given), std::cref(compile));
  // A call in stages knows only at its end which plans it needs.
  if (is_new && !call.target->rest) trim({&call.target, 1});
  return call;
}

void Function::Impl::deliver(std::span<Tensor> results) const {
  for (Tensor& result : results) {
    if (!options.keep_on_device && !DeviceMemory::host().holds(result)) result = on_host(result);
  }
}

std::vector<Tensor> Function::operator()(const Arguments& arguments) const {
  const FloatMode mode;
  const Impl::Call call = impl_->prepare(arguments);
  if (call.target->rest) return impl_->run_stages(call);
  const std::vector<Parameter>& updated = call.target->graph.updated;
  std::unique_lock lock(impl_->update_mutex, std::defer_lock);
  if (!updated.empty()) lock.lock();
  std::vector<Tensor> outputs;
  {
    const Snapshot snapshot;
    outputs = call.executable().run_and_update(call.arguments());
  }
  const std::size_t results = call.target->graph.outputs.size() - updated.size();
  impl_->deliver(std::span(outputs).first(results));
  Variable::Stores stores;
  for (std::size_t i = outputs.size() - results; i-- > 0; outputs.pop_back()) {
    stores.emplace_back(&variable_of(updated[i]), std::move(outputs.back()));
  }
  Variable::store(std::move(stores));
  return outputs;
}

const std::vector<Expr>& Function::inputs() const { return impl_->inputs; }

int Function::threads() const { return impl_->device ? impl_->device->threads() : 1; }

std::vector<Parameter> Function::state() const {
  std::vector<Graph> graphs;
  if (impl_->per_shape) {
    for (const PlanPtr& plan : impl_->plans.plans()) {
      if (!plan->is_stage) plan->add_graphs(graphs);
    }
  }
  if (graphs.empty()) {
    try {
      const InterruptScope unasked({});
      const StagedBuilder::Result built = impl_->builder.build(inputs());
      if (!std::holds_alternative<Exprs>(built)) fail("its graph depends on sizes or data");
      graphs.push_back(with_updates(inputs(), std::get<Exprs>(built), impl_->options.updates));
    } catch (const std::exception& error) {
      fail("the function is built per shape, so its state is unknown until it has been called ({})",
           error.what());
    }
  }
  Exprs roots;
  for (const Graph& graph : graphs) {
    roots.insert(roots.end(), graph.outputs.begin(), graph.outputs.end());
    roots.insert(roots.end(), graph.updated.begin(), graph.updated.end());
  }
  std::vector<Parameter> result;
  for (const Expr& x : topological_order(roots)) {
    if (is_parameter(x)) result.emplace_back(x);
  }
  return result;
}

Function::Arguments Function::arrange(Arguments positional,
                                      const std::map<std::string, Tensor>& named) const {
  Exprs in = inputs();
  in.insert(in.end(), impl_->builder.optional_inputs.begin(), impl_->builder.optional_inputs.end());
  if (positional.size() < in.size()) positional.resize(in.size());
  for (const auto& [name, value] : named) {
    const auto matches = std::ranges::count(in, name, &Expr::name);
    if (matches == 0)
      fail("there is no input \"{}\"; the inputs are {}", name, quoted_names(inputs()));
    if (matches > 1) fail("several inputs are called \"{}\"; pass them by position", name);
    Tensor& slot = positional[std::ranges::find(in, name, &Expr::name) - in.begin()];
    if (slot) fail("input \"{}\" is given twice", name);
    slot = value;
  }
  for (std::size_t i = 0; i < inputs().size(); ++i) {
    if (!positional[i]) fail("input \"{}\" is missing", in[i].name());
  }
  while (!positional.empty() && !positional.back()) positional.pop_back();
  return positional;
}

Function function(std::vector<Expr> inputs, const std::vector<Expr>& outputs,
                  FunctionOptions options) {
  return Function(std::make_shared<Function::Impl>(std::move(inputs), outputs, std::move(options)));
}

Function function_per_shape(std::vector<Expr> inputs, Builder build, FunctionOptions options) {
  const auto in_turn = [build = std::move(build),
                        mutex = std::make_shared<Mutex>()](const Exprs& bound) {
    mutex->lock_interruptibly();
    const std::scoped_lock lock(std::adopt_lock, *mutex);
    // A callback that ran inside the builder could not use what the builder is using.
    const InterruptScope unasked({});
    return build(bound);
  };
  return staged_function(std::move(inputs), {in_turn}, std::move(options));
}

}  // namespace faltung
