// Top-k and non-maximum suppression. Threads share the lines between them, never one line.
#include "ops/ranking.h"

#include <bit>

#include "cpu/kernels.h"

namespace faltung::cpu {
namespace {

/// A key that is smaller for a better value, and a position. With one kind of key for all
/// element types, there is one sort.
using Entry = std::pair<Int, Int>;

/// An integer that sorts as the value ranks.
template <class T>
Int key_of(T value) {
  if constexpr (std::is_integral_v<T>) {
    return value;
  } else {
    const Int size = std::bit_cast<Int>(std::abs(double{value}));
    return std::isnan(value) ? INT64_MAX : (value < 0 ? -size : size);
  }
}

/// A kernel that calls f(launch, line, entries), with room for `length` entries.
template <class F>
Kernel for_each_line(const Request& request, Int lines, Int length, F f) {
  const Threads& threads = request.threads;
  const Int run = std::max<Int>(1, Threads::kTaskElements / length);
  const Int tasks = ceil_div(lines, run);
  const auto launch_all = [=](const Launch& launch) {
    threads.for_each(tasks, [&](Int task, int worker) {
      for (Int line = task * run; line < std::min(lines, (task + 1) * run); ++line) {
        f(launch, line, launch.scratch.as<Entry>() + worker * length);
      }
    });
  };
  return {.run = launch_all,
          .scratch_bytes = std::min<Int>(tasks, threads.count()) * length * Int{sizeof(Entry)}};
}

}  // namespace

Kernel top_k_kernel(const Request& request) {
  const ArgTopK& op = *as<ArgTopK>(request.node);
  const Expr& operand = request.node.inputs[0];
  const AroundAxis n = around_axis(extents(operand), op.axis);
  const auto rank = [n, k = op.k.value(), flip = op.largest ? ~Int{0} : 0, dtype = operand.dtype()](
                        const Launch& launch, Int line, Entry* entries) {
    const Int outer = line / n.inner;
    with_number(dtype, [&]<class T>(T) {
      const T* x = launch.in[0].as<const T>() + outer * n.length * n.inner + line % n.inner;
      for (Int i = 0; i < n.length; ++i) entries[i] = {key_of(x[i * n.inner]) ^ flip, i};
    });
    std::nth_element(entries, entries + k, entries + n.length);
    std::sort(entries, entries + k);
    Int* y = launch.out.as<Int>() + outer * k * n.inner + line % n.inner;
    for (Int i = 0; i < k; ++i) y[i * n.inner] = entries[i].second;
  };
  return for_each_line(request, n.outer * n.inner, n.length, rank);
}

Kernel non_max_suppression_kernel(const Request& request) {
  const Extents shape = request.shape();
  const Int count = request.node.inputs[1].shape(2).value();
  const auto select = [=](const Launch& launch, Int line, Entry* entries) {
    const float* boxes = launch.in[0].as<const float>() + line / shape[1] * count * 4;
    const float* scores = launch.in[1].as<const float>() + line * count;
    const float limit = *launch.in[2].as<const float>();
    const float threshold = *launch.in[3].as<const float>();
    Entry* end = entries;
    for (Int i = 0; i < count; ++i) {
      if (!(scores[i] <= threshold)) *end++ = {~key_of(scores[i]), i};
    }
    std::sort(entries, end);
    Int* kept = launch.out.as<Int>() + line * shape[2];
    Int used = 0;
    for (const Entry* next = entries; next != end && used < shape[2]; ++next) {
      const auto hides = [&](Int i) {
        return overlap(boxes + 4 * i, boxes + 4 * next->second, limit);
      };
      if (std::none_of(kept, kept + used, hides)) kept[used++] = next->second;
    }
    std::fill(kept + used, kept + shape[2], -1);
  };
  return for_each_line(request, shape[0] * shape[1], count, select);
}

}  // namespace faltung::cpu
