#include "runtime/plan.h"

#include <array>
#include <chrono>
#include <unordered_set>

#include "ops/map.h"
#include "passes/fused.h"
#include "passes/passes.h"

namespace faltung {
namespace {

/// The buffers of one call, by kind of place.
struct Buffers {
  std::array<std::span<const Tensor>, 5> of_kind;

  Address operator[](const Place& place) const {
    return Address::of(of_kind[static_cast<std::size_t>(place.kind)][place.index]) + place.offset;
  }

  std::vector<Address> all() const {
    std::vector<Address> result;
    for (const auto& tensors : of_kind)
      std::ranges::transform(tensors, std::back_inserter(result), Address::of);
    return result;
  }
};

/// A stored float64 value that is only converted, such as a learning rate, is converted before it
/// is uploaded. So it can serve a device that has no float64.
Expr narrow_on_host(const Expr& x, Exprs operands) {
  if (as<Cast>(x) && operands[0].dtype() == DType::float64 && is_stored(operands[0].node()))
    return constant(stored_value(operands[0].node()).astype(x.dtype()));
  return with_inputs(x, std::move(operands));
}

void launch(const Schedule::Task& task, const Buffers& buffers, std::vector<Address>& in) {
  if (task.banded) return;
  try {
    if (task.packed && task.kernel.packing) {
      const Packing& packing = *task.kernel.packing;
      packing.run(in[packing.operand], buffers[*task.packed]);
      in[packing.operand] = buffers[*task.packed];
    }
    task.kernel.run({in, buffers[task.out], buffers[task.scratch]});
  } catch (Error& error) {
    error.add_context(task.node.node().op->name() + ": ", in_node(task.node.name()));
    throw;
  }
}

}  // namespace

ArenaPool::Arena ArenaPool::take(const Device& device, const Extents& bytes) {
  Arena arena;
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    arena = std::move(idle_.back());
    idle_.pop_back();
  }
  arena.resize(bytes.size());
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    if (arena[i] && arena[i].size() >= bytes[i]) continue;
    arena[i] = {};
    arena[i] = device.allocate(DType::uint8, {bytes[i]});
  }
  return arena;
}

void ArenaPool::give_back(Arena arena) {
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(arena));
}

void ArenaPool::clear() {
  const std::scoped_lock lock(mutex_);
  idle_.clear();
}

Graph optimized(Graph graph, const Device& device, Math math, Trace& trace,
                std::span<const Rule> extra) {
  PassContext context{math, {}, trace};
  for (const Parameter& updated : graph.updated) context.updated.insert(&updated.node());
  const auto has_kernel = [&](const Node& node) { return device.has_kernel(node); };
  graph.outputs = optimize(graph.outputs, has_kernel, context, extra);
  return graph;
}

Plan::Plan(Graph graph, DevicePtr device, Math math, std::shared_ptr<ArenaPool> arenas,
           const Trace& trace, bool frugal)
    : graph_(std::move(graph)),
      device_(std::move(device)),
      arenas_(std::move(arenas)),
      schedule_(schedule(graph_, device_, math, frugal)) {
  for (const Trace::Entry& entry : trace.entries()) ++rewrites_[entry.rewrite];
  std::ranges::transform(schedule_.results, std::back_inserter(result_shapes_), extents);
  std::ranges::transform(graph_.outputs, std::back_inserter(output_shapes_), extents);
  for (const auto& weight : schedule_.weights) {
    variables_.insert(variables_.end(), weight->variables().begin(), weight->variables().end());
  }
  const auto on_host = [](const Schedule::Task& task) { return task.kernel.on_host; };
  if (frugal && std::ranges::none_of(schedule_.tasks, on_host)) replay_ = device_->replay();
}

Plan Plan::of_fixed(const Expr& source, const DevicePtr& device, Math math) {
  Trace trace;
  const PassContext context{math, {}, trace};
  Exprs outputs = {source};
  if (&device->memory() != &DeviceMemory::host()) outputs = transform(outputs, narrow_on_host);
  outputs = fuse_elementwise(fuse_epilogues(outputs, context), context);
  return {{{}, outputs, {}}, device, math, std::make_shared<ArenaPool>(), trace, false};
}

std::shared_ptr<const Plan::Weights> Plan::current_weights() const {
  const std::scoped_lock lock(mutex_);
  if (!weights_ ||
      !std::ranges::equal(weights_->versions, variables_, {}, {}, &Variable::version)) {
    weights_ = nullptr;
    Weights fresh{versions_of(variables_), {}};
    for (const auto& weight : schedule_.weights) fresh.values.push_back(weight->value());
    weights_ = std::make_shared<const Weights>(std::move(fresh));
  }
  return weights_;
}

std::vector<Tensor> Plan::run_watched(std::span<const Tensor> arguments,
                                      const Watcher& watcher) const {
  const std::shared_ptr<const Weights> weights = current_weights();
  const DeviceMemory& memory = device_->memory();
  std::vector<Tensor> fetched;
  if (!std::ranges::all_of(arguments, [&](const Tensor& x) { return memory.holds(x); })) {
    for (const Tensor& x : arguments) fetched.push_back(memory.fetch(x));
    arguments = fetched;
  }
  std::vector<Tensor> states;
  states.reserve(graph_.updated.size());
  for (const Parameter& updated : graph_.updated)
    states.push_back(memory.fetch(as<State>(updated)->variable->load().value));
  std::vector<Tensor> results;
  results.reserve(result_shapes_.size());
  for (std::size_t i = 0; i < result_shapes_.size(); ++i) {
    results.push_back(device_->allocate(schedule_.results[i].dtype(), result_shapes_[i]));
  }
  ArenaPool::Arena arena = arenas_->take(*device_, schedule_.arena_bytes);

  const Buffers buffers{{{arena, arguments, states, weights->values, results}}};
  const auto launch_all = [&] {
    std::vector<Address> in;
    for (const Schedule::Task& task : schedule_.tasks) {
      in.resize(task.in.size());
      for (std::size_t i = 0; i < in.size(); ++i) in[i] = buffers[task.in[i]];
      if (!watcher) {
        launch(task, buffers, in);
        continue;
      }
      const std::vector<Address> unpacked = in;
      watcher(task, {unpacked, buffers[task.out], buffers[task.scratch]},
              [&] { launch(task, buffers, in); });
    }
  };
  if (replay_ && !watcher) {
    replay_->execute(buffers.all(), std::cref(launch_all));
  } else {
    device_->execute(std::cref(launch_all));
  }
  arenas_->give_back(std::move(arena));

  std::vector<Tensor> outputs;
  outputs.reserve(output_shapes_.size());
  for (std::size_t i = 0; i < output_shapes_.size(); ++i) {
    const Place& place = schedule_.outputs[i];
    const Tensor& whole = results[place.index];
    outputs.push_back(whole.part(place.offset / item_size(whole.dtype()), output_shapes_[i]));
  }
  return outputs;
}

std::vector<Tensor> Plan::run(std::span<const Tensor> arguments,
                              std::vector<double>* seconds) const {
  if (seconds == nullptr) return run_watched(arguments, {});
  return run_watched(arguments, [&](const auto& /*task*/, const auto& /*memory*/, const auto& run) {
    const auto start = std::chrono::steady_clock::now();
    run();
    device_->wait();
    seconds->push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  });
}

std::vector<Step> Plan::steps() const {
  std::vector<Step> steps;
  for (const Schedule::Task& task : schedule_.tasks) {
    const Kernel& kernel = task.kernel;
    Step& step = steps.emplace_back(
        describe_step(task.node.node(), kernel.on_host ? "cpu" : device_->name()));
    step.algorithm = kernel.algorithm;
    std::vector<std::string> details = {kernel.detail};
    if (const auto* fused = as<WithEpilogue>(task.node)) details.push_back(fused->summary());
    if (const auto* region = as<Region>(task.node)) details.push_back(region->attributes());
    if (const auto* reduced = as<ReducedRegion>(task.node))
      details.push_back("of " + reduced->region.attributes());
    if (task.banded) details.emplace_back("in bands with the next step");
    std::erase(details, "");
    step.detail = join(details, "; ");
    step.bytes = (task.banded ? 0 : step.bytes + kernel.scratch_bytes) +
                 (kernel.packing ? kernel.packing->bytes : 0);
  }
  return steps;
}

Memory Plan::memory() const {
  Memory memory{std::reduce(schedule_.arena_bytes.begin(), schedule_.arena_bytes.end()), 0};
  std::unordered_set<const Weight*> counted;
  for (const auto& weight : schedule_.weights) {
    if (counted.insert(weight.get()).second) memory.weights += weight->bytes();
  }
  return memory;
}

}  // namespace faltung
