// Looking inside a compiled function: its steps, memory and time.
#include <faltung/function.h>

#include "passes/fused.h"
#include "runtime/function_impl.h"

namespace faltung {
namespace {

using Row = std::vector<std::string>;

/// Aligned columns. The first `numeric` ones are aligned on the right.
std::string table(const std::vector<Row>& rows, std::size_t numeric) {
  std::vector<std::size_t> widths(rows[0].size());
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string result;
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      result +=
          i < numeric ? text("{:>{}}  ", row[i], widths[i]) : text("{:<{}}  ", row[i], widths[i]);
    }
    result.erase(result.find_last_not_of(' ') + 1);
    result += '\n';
  }
  return result;
}

std::string human_bytes(Int bytes) {
  const auto value = static_cast<double>(bytes);
  if (bytes < 1000) return text("{} B", bytes);
  return bytes < 1000000 ? text("{:.1f} kB", value / 1e3) : text("{:.1f} MB", value / 1e6);
}

Row heading(Row numbers) {
  numbers.insert(numbers.end(),
                 {"memory", "op", "algorithm", "device", "result", "detail", "node"});
  return numbers;
}

Row cells(Row numbers, const Step& step) {
  numbers.insert(numbers.end(), {human_bytes(step.bytes), step.op, step.algorithm, step.device,
                                 text("{}{}", step.dtype, step.shape), step.detail, step.name});
  return numbers;
}

std::string memory_line(const Memory& memory) {
  return text("memory: {} arena, {} derived weights, {} plan\n", human_bytes(memory.arena),
              human_bytes(memory.weights), human_bytes(memory.plan));
}

void add_times(const Executable& executable, const Function::Arguments& operands, int runs,
               Profile& profile) {
  executable.run(operands, nullptr);  // packs the weights and warms the caches
  std::vector<std::vector<double>> times(runs);
  for (std::vector<double>& seconds : times) executable.run(operands, &seconds);
  const std::vector<Step> steps = executable.steps();
  for (std::size_t i = 0; i < steps.size(); ++i) {
    std::vector<double> samples;
    for (const std::vector<double>& seconds : times) samples.push_back(seconds[i]);
    std::ranges::sort(samples);
    const double median = samples[samples.size() / 2];
    profile.steps.push_back({steps[i], median, median > 0 ? steps[i].flops / median / 1e9 : 0});
    profile.seconds += median;
  }
}

}  // namespace

Step describe_step(const Node& node, std::string device) {
  const Extents shape = to_extents(node.type.shape);
  const Int result_bytes = product(shape) * item_size(node.type.dtype);
  Int traffic = result_bytes;
  // A region may read only a part of an operand.
  const Region* region = region_of(node);
  for (const Expr& x : node.inputs) {
    const Int read = region != nullptr ? std::min(count(x), product(region->shape)) : count(x);
    traffic += read * item_size(x.dtype());
  }
  return {.op = node.op->name(),
          .algorithm = "",
          .detail = node.op->attributes(),
          .device = std::move(device),
          .name = node.name,
          .dtype = node.type.dtype,
          .shape = shape,
          .flops = node.op->flops(node),
          .bytes = result_bytes,
          .traffic = traffic};
}

std::vector<Step> Function::steps(const Arguments& arguments) const {
  std::vector<Step> all;
  impl_->for_each_plan(arguments, [&](const auto& plan, const auto& /*operands*/) {
    std::ranges::move(plan.executable->steps(), std::back_inserter(all));
  });
  return all;
}

std::map<std::string, int> Function::rewrites(const Arguments& arguments) const {
  std::map<std::string, int> all;
  impl_->for_each_plan(arguments, [&](const auto& plan, const auto& /*operands*/) {
    for (const auto& [name, times] : plan.executable->rewrites()) all[name] += times;
  });
  return all;
}

Memory Function::memory(const Arguments& arguments) const {
  Memory all{0, 0};
  std::set<const Executable*> counted;
  FootprintSum sum;
  impl_->for_each_plan(arguments, [&](const auto& plan, const auto& /*operands*/) {
    if (!counted.insert(plan.executable.get()).second) return;
    // Stages take turns in one arena.
    const Memory own = plan.executable->memory();
    all = {std::max(all.arena, own.arena), all.weights + own.weights};
    Footprint graphs = plan.footprint;
    graphs.weights.clear();
    sum.add(graphs);
  });
  all.plan = sum.bytes();
  all.held = impl_->plans.bytes() + impl_->arenas->bytes();
  return all;
}

std::string Function::explain(const Arguments& arguments) const {
  std::vector<Row> rows = {heading({"step"})};
  double flops = 0;
  for (const Step& step : steps(arguments)) {
    rows.push_back(cells({std::to_string(rows.size() - 1)}, step));
    flops += step.flops;
  }
  std::vector<std::string> applied;
  for (const auto& [name, times] : rewrites(arguments))
    applied.push_back(text("{} x{}", name, times));
  return text("{}\n{} steps, {:.3g} GFLOP; device {}, threads {}, math {}\n{}rewrites: {}\n{}",
              table(rows, 2), rows.size() - 1, flops / 1e9, impl_->options.device, threads(),
              impl_->options.math, memory_line(memory(arguments)),
              applied.empty() ? "none" : join(applied, ", "), impl_->builder.note);
}

Profile Function::profile(const Arguments& arguments, const ProfileOptions& options) const {
  const int runs = options.runs;
  if (runs < 1) fail("profile: runs is {}, but must be at least 1", runs);
  Profile profile{{}, 0, memory(arguments)};
  impl_->for_each_plan(arguments, [&](const auto& plan, const Arguments& operands) {
    add_times(*plan.executable, operands, runs, profile);
  });
  return profile;
}

std::string to_string(const Profile& profile) {
  std::vector<Row> rows = {heading({"step", "ms", "%", "GFLOP/s"})};
  for (const Profile::Entry& entry : profile.steps) {
    rows.push_back(
        cells({std::to_string(rows.size() - 1), text("{:.3f}", entry.seconds * 1e3),
               text("{:.1f}", 100 * entry.seconds / profile.seconds), text("{:.1f}", entry.gflops)},
              entry.step));
  }
  return text("{}\n{} steps, {:.3f} ms\n{}", table(rows, 5), profile.steps.size(),
              profile.seconds * 1e3, memory_line(profile.memory));
}

}  // namespace faltung
