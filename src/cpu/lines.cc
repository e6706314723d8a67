// Kernels that walk along one axis in order: arg-reductions, scans, gathers and scatters. Threads
// share the lines between them, never one line.
#include "cpu/kernels.h"
#include "ops/gather.h"
#include "ops/reduce.h"

namespace faltung::cpu {
namespace {

// Neighbouring lines that are walked together, so that memory is read in runs.
constexpr Int kAbreast = 256;

/// Calls f(outer, first, width) for bundles of lines that cover an (outer, length, inner) array.
template <class F>
void for_each_bundle(const Threads& threads, const AroundAxis& n, const F& f) {
  const Int bundles = ceil_div(n.inner, kAbreast);
  threads.for_runs(n.outer * bundles, n.length * std::min(n.inner, kAbreast),
                   [&](Int begin, Int end) {
                     for (Int i = begin; i < end; ++i) {
                       const Int first = i % bundles * kAbreast;
                       f(i / bundles, first, std::min(kAbreast, n.inner - first));
                     }
                   });
}

/// Where the indices for each line of a gather start.
struct IndexLayout {
  Extents outer_shape, outer_strides, inner_offsets;
  Int step;
  /// Whether all inner positions use one index.
  bool shared_inner;

  IndexLayout(const Gather& op, const Extents& picked, const Extents& indices) {
    Extents strides = compact_strides(indices);
    step = strides[op.axis];
    for (const int axis : op.shared) strides[axis] = 0;
    outer_shape.assign(picked.begin(), picked.begin() + op.axis);
    outer_strides.assign(strides.begin(), strides.begin() + op.axis);
    shared_inner = step == 1;
    if (shared_inner) return;
    const Extents inner_strides(strides.begin() + op.axis + 1, strides.end());
    for_each_index({picked.begin() + op.axis + 1, picked.end()}, [&](const Extents& index) {
      inner_offsets.push_back(dot(index, inner_strides));
    });
  }

  Int start(Int outer) const {
    Int offset = 0;
    for (std::size_t axis = outer_shape.size(); axis-- > 0; outer /= outer_shape[axis]) {
      offset += outer % outer_shape[axis] * outer_strides[axis];
    }
    return offset;
  }
};

/// A kernel that calls move(launch, picked, source, count) for runs of elements, with their flat
/// positions in the gathered array and in the one that it is gathered from.
template <class Move>
Kernel indexed(const Request& request, const Gather& op, const Extents& picked, Int size,
               Move move) {
  const AroundAxis n = around_axis(picked, op.axis);
  const IndexLayout layout(op, picked, extents(request.node.inputs[1]));
  return {[=, threads = request.threads](const Launch& launch) {
    for_each_bundle(threads, n, [&](Int outer, Int first, Int width) {
      const Int* indices = launch.in[1].as<const Int>() + layout.start(outer);
      for (Int k = 0; k < n.length; ++k, indices += layout.step) {
        const auto run = [&](Int index, Int i, Int count) {
          move(launch, (outer * n.length + k) * n.inner + i,
               (outer * size + resolve_index(index, size, op.class_ids)) * n.inner + i, count);
        };
        if (layout.shared_inner) {
          run(*indices, first, width);
        } else {
          for (Int i = first; i < first + width; ++i) run(indices[layout.inner_offsets[i]], i, 1);
        }
      }
    });
  }};
}

}  // namespace

Kernel arg_reduce_kernel(const Request& request) {
  const ArgReduce op = *as<ArgReduce>(request.node);
  const Expr& operand = request.node.inputs[0];
  const AroundAxis n = around_axis(extents(operand), op.axis);
  return with_number(operand.dtype(), [&]<class T>(T) -> Kernel {
    return {[=, threads = request.threads](const Launch& launch) {
      for_each_bundle(threads, n, [&](Int outer, Int first, Int width) {
        const T* x = launch.in[0].as<const T>() + outer * n.length * n.inner + first;
        Int* y = launch.out.as<Int>() + outer * n.inner + first;
        T best[kAbreast];
        std::copy_n(x, width, best);
        std::fill_n(y, width, 0);
        for (Int k = 1; k < n.length; ++k) {
          for (Int i = 0; i < width; ++i) {
            const T value = x[k * n.inner + i];
            const bool no_better = op.largest ? value <= best[i] : value >= best[i];
            if (no_better || std::isnan(best[i])) continue;
            best[i] = value;
            y[i] = k;
          }
        }
      });
    }};
  });
}

Kernel scan_kernel(const Request& request) {
  const Scan op = *as<Scan>(request.node);
  const AroundAxis n = around_axis(request.shape(), op.axis);
  return with_number(request.dtype(), [&]<class T>(T) -> Kernel {
    // A long running sum would drift in float32. Integers wrap in an unsigned type.
    using Carry = std::conditional_t<std::is_floating_point_v<T>, double, std::uint64_t>;
    return {[=, threads = request.threads](const Launch& launch) {
      const T* a = launch.in[0].as<const T>();
      const T* b = launch.in[1].as<const T>();
      for_each_bundle(threads, n, [&](Int outer, Int first, Int width) {
        Carry carried[kAbreast];
        for (Int k = 0; k < n.length; ++k) {
          const Int row =
              (outer * n.length + (op.reverse ? n.length - 1 - k : k)) * n.inner + first;
          const Int link = op.reverse ? row : row - n.inner;
          for (Int i = 0; i < width; ++i) {
            carried[i] = Carry(b[row + i]) + (k > 0 ? Carry(a[link + i]) * carried[i] : 0);
            launch.out.as<T>()[row + i] = static_cast<T>(carried[i]);
          }
        }
      });
    }};
  });
}

Kernel gather_kernel(const Request& request) {
  const Gather& op = *as<Gather>(request.node);
  const Int size = request.node.inputs[0].shape(op.axis).value();
  return with_element(request.dtype(), [&]<class T>(T) {
    return indexed(request, op, request.shape(), size,
                   [](const Launch& launch, Int to, Int from, Int count) {
                     for (Int i = 0; i < count; ++i)
                       launch.out.as<T>()[to + i] = launch.in[0].as<const T>()[from + i];
                   });
  });
}

Kernel scatter_kernel(const Request& request) {
  const Scatter& op = *as<Scatter>(request.node);
  const auto of_type = [&]<class T>(T) -> Kernel {
    using Wide = std::conditional_t<std::is_integral_v<T>, Int, double>;
    const Kernel combine =
        indexed(request, op.gather, extents(request.node.inputs[0]), op.size.value(),
                [by = op.op](const Launch& launch, Int from, Int to, Int count) {
                  const T* x = launch.in[0].as<const T>() + from;
                  T* y = launch.out.as<T>() + to;
                  // Sums of floats are gradients, and have to be fast.
                  if (std::is_floating_point_v<T> && by == Scalar::add) {
                    for (Int i = 0; i < count; ++i) y[i] += x[i];
                  } else {
                    for (Int i = 0; i < count; ++i) y[i] = T(apply<Wide>(by, y[i], x[i]));
                  }
                });
    return {[combine, start = neutral<T>(op.op),
             total = product(request.shape())](const Launch& launch) {
      std::fill_n(launch.out.as<T>(), total, start);
      combine.run(launch);
    }};
  };
  return is_float(request.dtype()) ? with_float(request.dtype(), of_type) : of_type(Int{});
}

Kernel iota_kernel(const Request& request) {
  return {[size = request.shape()[0]](const Launch& launch) {
    std::iota(launch.out.as<Int>(), launch.out.as<Int>() + size, Int{0});
  }};
}

}  // namespace faltung::cpu
