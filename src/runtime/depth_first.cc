#include "runtime/depth_first.h"

namespace faltung {
namespace {

using Task = Schedule::Task;

// Each link adds to what the cache must hold, and to the rows that neighbouring threads both
// compute.
constexpr std::size_t kMostLinks = 5;

bool has_row_kernel(const Task& task) {
  return task.kernel.row_kernel && !task.packed && task.parts.empty();
}

/// The operand of task i + 1 that is the result of task i, if nothing else uses that memory.
std::optional<std::size_t> handover(const std::vector<Task>& tasks,
                                    const std::vector<Lifetime>& lifetimes, std::size_t i) {
  const Task& from = tasks[i];
  const Task& to = tasks[i + 1];
  if (!has_row_kernel(from) || !has_row_kernel(to) || from.out.kind != Place::Kind::arena ||
      !from.kernel.row_kernel->writes_in_order)
    return std::nullopt;
  const Lifetime& life = lifetimes[from.out.index];
  const auto is_result = [&](const Place& in) {
    return in.kind == Place::Kind::arena && in.index == from.out.index;
  };
  const auto operand =
      static_cast<std::size_t>(std::ranges::find_if(to.in, is_result) - to.in.begin());
  const bool private_to_both = life.bytes == bytes(from.node) &&
                               life.last == static_cast<Int>(i + 1) &&
                               std::ranges::count_if(to.in, is_result) == 1;
  if (!private_to_both || !to.kernel.row_kernel->reads_in_order[operand] ||
      bytes(to.node.node().inputs[operand]) != life.bytes)
    return std::nullopt;
  return operand;
}

/// Makes the last of the tasks launch the kernel in place of them all.
void join_chain(std::span<Task> tasks, const Kernel& kernel, std::vector<Lifetime>& lifetimes) {
  Task& last = tasks.back();
  Lifetime& scratch = lifetimes[last.scratch.index];
  std::vector<Place> in;
  for (Task& task : tasks) {
    for (const Place& place : task.in) {
      if (place.kind == Place::Kind::arena)
        lifetimes[place.index].last = std::max(lifetimes[place.index].last, scratch.last);
      in.push_back(place);
    }
    task.fused_into_next = &task != &last;
    if (task.fused_into_next)
      lifetimes[task.out.index].bytes = lifetimes[task.scratch.index].bytes = 0;
  }
  last.in = std::move(in);
  last.kernel.run = kernel.run;
  last.kernel.shares = kernel.shares;
  scratch.bytes = last.kernel.scratch_bytes = kernel.scratch_bytes;
}

}  // namespace

void fuse_depth_first_chains(std::vector<Task>& tasks, std::vector<Lifetime>& lifetimes,
                             const Device& device) {
  const auto link = [&](std::size_t i, std::size_t operand) {
    return Link{&tasks[i].kernel, &tasks[i].node.node(), &tasks[i].placement, operand};
  };
  for (std::size_t first = 0; first < tasks.size();) {
    std::vector<Link> links = {link(first, 0)};
    std::optional<Kernel> kernel;
    std::size_t end = first + 1;
    for (; end < tasks.size() && links.size() < kMostLinks; ++end) {
      const std::optional<std::size_t> operand = handover(tasks, lifetimes, end - 1);
      if (!operand) break;
      links.push_back(link(end, *operand));
      std::optional<Kernel> longer = device.fuse_depth_first(links);
      if (!longer) break;
      kernel = std::move(longer);
    }
    if (kernel) join_chain(std::span(tasks).subspan(first, end - first), *kernel, lifetimes);
    first = end;
  }
}

}  // namespace faltung
