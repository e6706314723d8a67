#include "runtime/plan.h"

#include <array>
#include <chrono>
#include <cmath>
#include <unordered_set>

#include "graph/host_limits.h"
#include "ops/conv.h"
#include "ops/interrupt.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "passes/fused.h"
#include "passes/passes.h"
#include "runtime/loop_kernel.h"

namespace faltung {

/// The buffers of one call.
struct Plan::Buffers {
  ArenaPool::Arena arena;
  std::span<const Tensor> arguments;
  std::vector<Tensor> states;
  WeightList weights;
  std::vector<Tensor> results;
  /// The arguments, if they had to be copied to the device.
  std::vector<Tensor> fetched;

  /// By kind of place.
  std::array<std::span<const Tensor>, 5> by_kind() const {
    return {arena, arguments, states, *weights, results};
  }

  std::vector<Address> all() const {
    std::vector<Address> result;
    for (const auto& tensors : by_kind())
      std::ranges::transform(tensors, std::back_inserter(result), Address::of);
    return result;
  }
};

namespace {

/// A stored float64 value that is only converted, such as a learning rate, is converted before it
/// is uploaded. So it can serve a device that has no float64.
Expr narrow_on_host(const Expr& x, Exprs operands) {
  if (as<Cast>(x) && operands[0].dtype() == DType::float64 && is_stored(operands[0].node()))
    return constant(stored_value(operands[0].node()).astype(x.dtype()));
  return with_inputs(x, std::move(operands));
}

PassContext context_for(const Graph& graph, const Device& device, Math math, Trace& trace) {
  const auto has_kernel = [&](const Node& node) {
    return repeats(node) || device.has_kernel(node);
  };
  PassContext context{math, {}, trace, device.compiles_regions(), has_kernel};
  for (const Parameter& updated : graph.updated) context.updated.insert(&updated.node());
  return context;
}

/// It stops short of overflowing, far beyond any memory.
Int add_bytes(Int a, Int b) { return std::min(a + b, Int{1} << 61); }

Int arena_bytes(const ArenaPool::Arena& arena) {
  return std::transform_reduce(arena.begin(), arena.end(), Int{0}, std::plus(),
                               std::mem_fn(&Tensor::bytes));
}

}  // namespace

ArenaPool::Arena ArenaPool::take(const Device& device, const Extents& bytes, Int result_bytes) {
  Arena arena;
  if (const auto idle = idle_.lock(); !idle->empty()) {
    arena = std::move(idle->back());
    idle->pop_back();
  }
  arena.resize(bytes.size());
  Extents wanted = bytes;
  Int needed = result_bytes;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    if (arena[i] && arena[i].size() >= bytes[i]) continue;
    // Inputs of many sizes would otherwise fault in a new arena whenever one is the largest yet.
    constexpr Int kMostSpareBytes = 32 << 20;
    if (arena[i]) wanted[i] += std::min(bytes[i] / 2, kMostSpareBytes);
    arena[i] = {};
    needed = add_bytes(needed, wanted[i]);
  }
  // Asking costs a hundredth of writing to so much new memory.
  if (needed > 4 * kUncheckedBytes && &device.memory() == &DeviceMemory::host())
    expect_room(needed, "a call, for its intermediate values and results,");
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    if (!arena[i]) arena[i] = device.allocate(DType::uint8, {wanted[i]});
  }
  return arena;
}

void ArenaPool::give_back(Arena arena) { idle_.lock()->push_back(std::move(arena)); }

void ArenaPool::shrink_to(Int needed) {
  std::erase_if(*idle_.lock(), [&](const Arena& arena) { return arena_bytes(arena) > 2 * needed; });
}

Int ArenaPool::bytes() {
  const auto idle = idle_.lock();
  return std::transform_reduce(idle->begin(), idle->end(), Int{0}, std::plus(), arena_bytes);
}

Graph with_layers_optimized(Graph graph, const Device& device, Math math, Trace& trace,
                            std::span<const Rule> extra) {
  graph.outputs = optimize_layers(graph.outputs, context_for(graph, device, math, trace), extra);
  return graph;
}

Graph with_kernels_fused(Graph graph, const Device& device, Math math, Trace& trace) {
  graph.outputs = fuse_kernels(graph.outputs, context_for(graph, device, math, trace));
  return graph;
}

Graph optimized(Graph graph, const Device& device, Math math, Trace& trace,
                std::span<const Rule> extra) {
  return with_kernels_fused(with_layers_optimized(std::move(graph), device, math, trace, extra),
                            device, math, trace);
}

Plan::Plan(Graph graph, DevicePtr device, Math math, std::shared_ptr<ArenaPool> arenas,
           const Trace& trace, bool frugal, std::shared_ptr<WeightLists> lists)
    : graph_(std::move(graph)),
      device_(std::move(device)),
      arenas_(std::move(arenas)),
      rewrites_(trace.counts()),
      notes_(trace.notes()),
      schedule_(schedule(graph_, device_, math, frugal)),
      lists_(std::move(lists)) {
  std::ranges::transform(schedule_.results, std::back_inserter(result_shapes_), extents);
  std::ranges::transform(graph_.outputs, std::back_inserter(output_shapes_), extents);
  for (const Expr& x : schedule_.results) result_bytes_ = add_bytes(result_bytes_, bytes(x));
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

WeightList Plan::current_weights() const {
  const auto cached = weights_.lock();
  WeightList list = cached->value.lock();
  if (list && std::ranges::equal(cached->versions, variables_, {}, {}, &Variable::version))
    return list;
  // The old values go first, so that they and the new ones need not fit together.
  list = nullptr;
  lists_->forget(this);
  *cached = {versions_of(variables_), {}};
  std::vector<Tensor> values;
  for (const auto& weight : schedule_.weights) {
    check_interrupt();
    values.push_back(weight->value());
  }
  cached->value = list = std::make_shared<const std::vector<Tensor>>(std::move(values));
  lists_->keep(this, list, cached->versions);
  return list;
}

void Plan::execute(const Buffers& buffers, std::span<const Schedule::Task> all,
                   const Watcher& watcher) const {
  const auto find = [by_kind = buffers.by_kind()](const Place& place) {
    return Address::of(by_kind[static_cast<std::size_t>(place.kind)][place.index]) + place.offset;
  };
  std::span<const Schedule::Task> tasks = all;
  const auto launch_tasks = [&] {
    std::vector<Address> in;
    std::vector<Address> parts;
    for (const Schedule::Task& task : tasks) {
      check_interrupt();
      in.resize(task.in.size());
      std::ranges::transform(task.in, in.begin(), find);
      parts.resize(task.parts.size());
      std::ranges::transform(task.parts, parts.begin(), find);
      const auto launch = [&] {
        task.launch(in, find(task.out), find(task.scratch),
                    task.packed ? find(*task.packed) : Address(), parts);
      };
      if (!watcher) {
        launch();
        continue;
      }
      const std::vector<Address> unpacked = in;
      watcher(task, {unpacked, find(task.out), find(task.scratch)}, launch);
    }
  };
  const auto execute_tasks = [&] {
    if (replay_ && !watcher && tasks.size() == schedule_.tasks.size()) {
      replay_->execute(buffers.all(), std::cref(launch_tasks));
    } else {
      device_->execute(std::cref(launch_tasks));
    }
  };
  if (&device_->memory() == &DeviceMemory::host() || !is_interruptible()) {
    execute_tasks();
    return;
  }

  // Launches run far ahead of a GPU, and hold its queue, for which the user's code may be waiting.
  // So it gets pieces that take about this long by the last call's time, with the checks between.
  constexpr std::chrono::duration<double> kPiece(0.2);
  const auto start = std::chrono::steady_clock::now();
  const std::size_t piece = watcher ? 1 : piece_.load();
  for (auto rest = tasks; !rest.empty(); rest = rest.subspan(tasks.size())) {
    check_interrupt();
    const InterruptScope unasked({});
    tasks = rest.first(std::min(piece, rest.size()));
    execute_tasks();
  }
  const double pieces = std::max(1.0, (std::chrono::steady_clock::now() - start) / kPiece);
  piece_ = static_cast<Int>(std::ceil(static_cast<double>(schedule_.tasks.size()) / pieces));
}

Plan::Buffers Plan::begin(std::span<const Tensor> arguments) const {
  Buffers buffers{{}, arguments, {}, current_weights(), std::vector<Tensor>(result_shapes_.size()),
                  {}};
  const DeviceMemory& memory = device_->memory();
  if (!std::ranges::all_of(arguments, [&](const Tensor& x) { return memory.holds(x); })) {
    for (const Tensor& x : arguments) buffers.fetched.push_back(memory.fetch(x));
    buffers.arguments = buffers.fetched;
  }
  buffers.states.reserve(graph_.updated.size());
  for (const Parameter& updated : graph_.updated)
    buffers.states.push_back(memory.fetch(variable_of(updated).load()));
  buffers.arena = arenas_->take(*device_, schedule_.arena_bytes, result_bytes_);
  return buffers;
}

void Plan::allocate_results(Buffers& buffers, std::size_t first) const {
  for (std::size_t i = first; i < result_shapes_.size(); ++i) {
    if (!buffers.results[i])
      buffers.results[i] = device_->allocate(schedule_.results[i].dtype(), result_shapes_[i]);
  }
}

std::vector<Tensor> Plan::outputs_of(const Buffers& buffers) const {
  std::vector<Tensor> outputs;
  outputs.reserve(output_shapes_.size());
  for (std::size_t i = 0; i < output_shapes_.size(); ++i) {
    const Place& place = schedule_.outputs[i];
    const Tensor& whole = buffers.results[place.index];
    outputs.push_back(whole.part(place.offset / item_size(whole.dtype()), output_shapes_[i]));
  }
  return outputs;
}

std::vector<Tensor> Plan::run_watched(std::span<const Tensor> arguments,
                                      const Watcher& watcher) const {
  Buffers buffers = begin(arguments);
  allocate_results(buffers, 0);
  execute(buffers, schedule_.tasks, watcher);
  arenas_->give_back(std::move(buffers.arena));
  return outputs_of(buffers);
}

std::vector<Tensor> Plan::run_and_update(std::span<const Tensor> arguments) const {
  if (schedule_.overwrites.empty()) return run_watched(arguments, {});
  const std::span<const Schedule::Task> tasks = schedule_.tasks;
  Buffers buffers = begin(arguments);
  allocate_results(buffers, schedule_.final_results);
  execute(buffers, tasks.first(tasks.size() - schedule_.final_tasks), {});
  check_interrupt();

  std::vector<Variable*> variables;
  for (const Parameter& updated : graph_.updated) variables.push_back(&variable_of(updated));
  std::vector<Tensor> outputs;
  {
    const Overwrite overwrite(std::move(variables), buffers.states);
    for (const auto& [result, state] : schedule_.overwrites) {
      if (overwrite.may_write(state)) buffers.results[result] = buffers.states[state];
    }
    allocate_results(buffers, 0);
    outputs = outputs_of(buffers);
    // Nothing below can fail, so the parameters change together or not at all.
    const InterruptScope unasked({});
    execute(buffers, tasks.last(schedule_.final_tasks), {});
    if (overwrite) {
      overwrite.store(std::span(outputs).last(graph_.updated.size()));
      outputs.resize(outputs.size() - graph_.updated.size());
    }
  }
  arenas_->give_back(std::move(buffers.arena));
  return outputs;
}

std::vector<Tensor> Plan::run(std::span<const Tensor> arguments,
                              std::vector<double>* seconds) const {
  if (seconds == nullptr) return run_watched(arguments, {});
  return run_watched(arguments, [&](const auto& task, const auto& /*memory*/, const auto& run) {
    const auto start = std::chrono::steady_clock::now();
    run();
    device_->wait();
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    const std::vector<double> shares = task.kernel.shares ? task.kernel.shares() : std::vector{1.0};
    seconds->resize(seconds->size() + 1 - shares.size());
    for (const double share : shares) seconds->push_back(share * took.count());
  });
}

std::vector<Step> Plan::steps() const {
  std::vector<Step> steps;
  for (const Schedule::Task& task : schedule_.tasks) {
    const Kernel& kernel = task.kernel;
    Step& step = steps.emplace_back(
        describe_step(task.node.node(), kernel.on_host ? "cpu" : device_->name()));
    if (kernel.algorithm) step.algorithm = to_string(*kernel.algorithm);
    std::vector<std::string> details = {kernel.detail};
    FusedLayer::Parts parts{{}, task.node, {}};
    if (const auto* fused = as<FusedLayer>(task.node))
      parts = fused->parts(task.node.node().inputs);
    if (parts.prologue) details.push_back("input from " + parts.prologue.node().op->attributes());
    if (const auto* fused = as<WithEpilogue>(parts.layer)) details.push_back(fused->summary());
    if (parts.reduction)
      details.push_back("with each channel's " + parts.reduction.node().op->name());
    if (const auto* region = as<Region>(task.node)) details.push_back(region->attributes());
    if (const auto* reduced = as<ReducedRegion>(task.node))
      details.push_back("of " + reduced->region.attributes());
    if (const auto* joint = as<JointRegion>(task.node)) details.push_back(joint->attributes());
    step.shape = extents(parts.layer);
    const Op& op = bare_op(parts.layer.node());
    if (notes_.contains(step.name) && (as<Conv>(op) || as<Matmul>(op)))
      details.push_back(notes_.at(step.name));
    if (task.fused_into_next) details.emplace_back("in bands with the next step");
    std::erase(details, "");
    step.detail = join(details, "; ");
    step.bytes = (task.fused_into_next ? 0 : step.bytes + kernel.scratch_bytes) +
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

Footprint Plan::footprint() const {
  // A task with its kernel, as the allocator counts them, averaged over common networks.
  constexpr Int kTaskBytes = 2500;
  Footprint result{.arena =
                       std::reduce(schedule_.arena_bytes.begin(), schedule_.arena_bytes.end())};
  result.add_graph(graph_.outputs);
  for (const Schedule::Task& task : schedule_.tasks)
    result.own += kTaskBytes + task.kernel.table_bytes;
  for (const auto& weight : schedule_.weights) {
    if (weight->bytes() > 0) result.weights.emplace_back(weight.get(), weight->bytes());
  }
  return result;
}

}  // namespace faltung
