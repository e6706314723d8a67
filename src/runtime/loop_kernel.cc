#include "runtime/loop_kernel.h"

#include "functions/loop.h"
#include "ops/interrupt.h"
#include "passes/fused.h"
#include "runtime/plan.h"

namespace faltung {
namespace {

class Repeated {
 public:
  Repeated(const Node& node, const std::vector<bool>& fixed, const DevicePtr& device, Math math)
      : op_(*as<Loop>(node)), length_(op_.length(node.inputs).value()) {
    Graph graph{op_.body_inputs(node.inputs), {}, {}};
    Exprs operands = graph.inputs;
    for (std::size_t i = op_.states + op_.sequences; i < operands.size(); ++i) {
      if (fixed[i]) operands[i] = node.inputs[i];
    }
    graph.outputs = replace((*op_.body)(graph.inputs), graph.inputs, operands);
    Trace trace;
    graph = optimized(std::move(graph), *device, math, trace);
    // Each output goes to a place of its own.
    for (Expr& y : graph.outputs) {
      if (count(storage_of(y)) != count(y) || count(y) == 0)
        y = Region::copy(y, Strided::compact(extents(y)), "copy");
    }
    body_ = schedule(graph, device, math, true);

    std::ranges::transform(graph.inputs, std::back_inserter(input_bytes_), bytes);
    std::ranges::transform(graph.outputs, std::back_inserter(output_bytes_), bytes);
    // The scratch holds the body's arena, and the states of every other iteration.
    for (const Int size : body_.arena_bytes) {
      segments_.push_back(spare_states_);
      spare_states_ += round_up(size, device->memory().alignment());
    }
  }

  const Schedule& body() const { return body_; }
  Int length() const { return length_; }
  Int scratch_bytes() const {
    return std::reduce(output_bytes_.begin(), output_bytes_.begin() + static_cast<Int>(op_.states),
                       spare_states_);
  }

  void run(const Launch& launch) const {
    std::vector<Address> arguments(launch.in.begin(), launch.in.end());
    std::vector<Address> results(output_bytes_.size());
    const auto find = [&](const Place& place) {
      if (place.kind == Place::Kind::arena)
        return launch.scratch + segments_[place.index] + place.offset;
      if (place.kind == Place::Kind::result) return results[place.index] + place.offset;
      const std::size_t first = place.kind == Place::Kind::weight ? input_bytes_.size() : 0;
      return arguments[first + place.index] + place.offset;
    };
    std::vector<Address> in;
    for (Int i = 0; i < length_; ++i) {
      check_interrupt();
      const Int t = op_.reverse ? length_ - 1 - i : i;
      for (std::size_t k = op_.states; k < op_.states + op_.sequences; ++k)
        arguments[k] = launch.in[k] + t * input_bytes_[k];
      // The last iteration must leave its states in the result.
      const Address states = (length_ - i) % 2 == 1 ? launch.out : launch.scratch + spare_states_;
      Int offset = 0;
      for (std::size_t k = 0; k < results.size(); ++k) {
        const bool is_state = k < op_.states;
        results[k] = is_state ? states + offset : launch.out + offset + t * output_bytes_[k];
        offset += output_bytes_[k] * (is_state ? 1 : length_);
      }
      for (const Schedule::Task& task : body_.tasks) {
        in.resize(task.in.size());
        std::ranges::transform(task.in, in.begin(), find);
        task.launch(in, find(task.out), find(task.scratch),
                    task.packed ? find(*task.packed) : Address());
      }
      std::copy_n(results.begin(), op_.states, arguments.begin());
    }
  }

 private:
  Loop op_;
  Int length_;
  Schedule body_;
  Extents input_bytes_, output_bytes_, segments_;
  Int spare_states_ = 0;
};

}  // namespace

bool repeats(const Node& node) {
  const auto* op = as<Loop>(node);
  return op != nullptr && provably_less(1, op->length(node.inputs));
}

LoopKernel loop_kernel(const Node& node, const std::vector<bool>& fixed, const DevicePtr& device,
                       Math math) {
  const auto loop = std::make_shared<const Repeated>(node, fixed, device, math);
  Kernel kernel{.run = std::bind_front(&Repeated::run, loop),
                .scratch_bytes = loop->scratch_bytes()};
  std::vector<std::string> steps;
  for (const Schedule::Task& task : loop->body().tasks) {
    steps.push_back(task.node.node().op->name());
    kernel.on_host |= task.kernel.on_host;
    kernel.factors = std::max(kernel.factors, task.kernel.factors);
  }
  kernel.detail = text("{} times {}", loop->length(), join(steps, ", "));
  return {std::move(kernel), loop->body().weights};
}

}  // namespace faltung
