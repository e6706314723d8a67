#include <cfloat>
#include <cmath>
#include <cstring>

#include "passes/fused.h"
#include "runtime/verify/checks.h"
#include "runtime/verify/error_bound.h"

namespace faltung {
namespace {

/// Calls f(address, bytes) for the runs of memory that hold x.
template <class F>
void for_each_run(Address address, const Expr& x, Int pitch, const F& f) {
  const Int run = pitch > 0 ? x.shape(-1).value() * item_size(x.dtype()) : bytes(x);
  for (Int i = 0; i * run < bytes(x); ++i) f(address + i * pitch * item_size(x.dtype()), run);
}

/// A copy of the value in memory. A bool is read as a byte, since poison is no valid bool.
Tensor read(const DeviceMemory& memory, Address address, const Expr& x, Int pitch) {
  Tensor value = Tensor::empty(x.dtype() == DType::boolean ? DType::uint8 : x.dtype(), extents(x));
  auto* to = static_cast<std::byte*>(value.mutable_data());
  for_each_run(address, x, pitch, [&](Address run, Int size) {
    memory.download(run, std::exchange(to, to + size), size);
  });
  return value;
}

std::size_t checksum_of(const Tensor& value) {
  return std::hash<std::string_view>{}(
      {static_cast<const char*>(value.data()), static_cast<std::size_t>(value.bytes())});
}

double smallest_normal(DType dtype) { return dtype == DType::float64 ? DBL_MIN : FLT_MIN; }

template <class Test>
bool holds_any(const std::vector<Tensor>& values, const Test& test) {
  return std::ranges::any_of(values, [&](const Tensor& value) {
    return value.dtype() == DType::float64 && std::ranges::any_of(value.values<double>(), test);
  });
}

/// The first NaN or Inf that cannot simply have been passed on from an operand.
Int first_made_non_finite(std::span<const double> got, std::span<const double> wanted,
                          const std::vector<Tensor>& operands) {
  const bool given_nan = holds_any(operands, [](double v) { return std::isnan(v); });
  const bool given_inf = holds_any(operands, [](double v) { return std::isinf(v); });
  std::size_t i = 0;
  for (; i < got.size(); ++i) {
    const bool given = std::isnan(got[i]) ? given_nan : given_inf;
    if (!std::isfinite(got[i]) && (!given || std::isfinite(wanted[i]))) break;
  }
  return static_cast<Int>(i);
}

/// The first element that differs plainly, and passed only because its tolerance is infinite.
Int first_unchecked(std::span<const double> got, std::span<const double> wanted,
                    const Tensor& radius) {
  for (Int i = 0; i < radius.size(); ++i) {
    if (std::isinf(radius.values<double>()[i]) &&
        std::abs(got[i] - wanted[i]) > 1e-3 * std::abs(wanted[i]))
      return i;
  }
  return std::ssize(got);
}

bool same_bits(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() &&
         std::memcmp(on_host(a).data(), on_host(b).data(), a.bytes()) == 0;
}

class StepChecker {
 public:
  StepChecker(const Subject& subject, Verification& report)
      : subject_(subject), memory_(subject.device->memory()), report_(report) {}

  void run() {
    Trace trace;
    const Graph graph =
        optimized(subject_.graph, *subject_.device, subject_.math, trace, subject_.extra_rules);
    for (const Expr& x : topological_order(graph.outputs)) {
      const auto* derived = as<Derived>(x);
      if (derived == nullptr) continue;
      checksums_ = {};
      derived_[&x.node()] = on_host(
          watch(Plan::of_fixed(derived->source, subject_.device, subject_.math), {}, false)[0]);
    }
    checksums_ = {};
    for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
      checksums_[&graph.inputs[i].node()] = checksum_of(on_host(subject_.arguments[i]));
    }
    const Plan plan(graph, subject_.device, subject_.math, std::make_shared<ArenaPool>(), trace,
                    false);
    const std::vector<Tensor> results = watch(plan, subject_.arguments, true);
    if (report_.ok) check_results(graph.outputs, results);
    // If nothing else explains such a result, a constant has passed it on.
    for (std::size_t k = 0; k < results.size() && report_.ok && !report_.non_finite; ++k) {
      if (find_non_finite("result", graph.outputs[k], results[k]))
        report_.non_finite = find_non_finite_weight({subject_.graph.outputs[k]}, true);
    }
  }

 private:
  std::size_t checksum(Address address, const Expr& x, Int pitch = 0) const {
    return checksum_of(read(memory_, address, x, pitch));
  }

  /// Whether x, if it is a concatenation that needed no step, holds what its parts' steps wrote.
  bool holds_its_parts(const Expr& x, Address address, Int pitch = 0) const {
    const auto* op = as<Concat>(x);
    if (op == nullptr || count(x) == 0 || checksums_.contains(&x.node())) return true;
    const AroundAxis n = around_axis(extents(x), op->axis);
    if (pitch == 0 && n.outer > 1) pitch = n.length;
    return std::ranges::all_of(x.node().inputs, [&](const Expr& part) {
      const Address start = std::exchange(address, address + bytes(part) / n.outer);
      const std::size_t* written = checksums_.find(&part.node());
      return written != nullptr ? *written == checksum(start, part, pitch)
                                : holds_its_parts(part, start, pitch);
    });
  }

  /// The results must be what their steps wrote, and what the function's own plan gives.
  void check_results(const Exprs& outputs, const std::vector<Tensor>& results) {
    const std::vector<Tensor> own =
        subject_.executable ? subject_.executable->run(subject_.arguments, nullptr) : results;
    for (std::size_t k = 0; k < outputs.size(); ++k) {
      const Expr& storage = storage_of(outputs[k]);
      const std::size_t* written =
          count(storage) == count(outputs[k]) ? checksums_.find(&storage.node()) : nullptr;
      if (same_bits(own[k], results[k]) &&
          (count(storage) != count(outputs[k]) ||
           holds_its_parts(storage, Address::of(results[k]))) &&
          (written == nullptr || *written == checksum(Address::of(results[k]), storage)))
        continue;
      add_fault(report_,
                {.kind = "step",
                 .name = storage.node().op->name(),
                 .node = storage.name(),
                 .index = {},
                 .message = text("output {} of a call is not what its checked steps computed", k)});
    }
  }

  std::vector<Tensor> watch(const Plan& plan, Values arguments, bool numbered) {
    int step = 0;
    return plan.run_watched(
        arguments, [&](const Schedule::Task& task, const Launch& memory, const auto& launch) {
          if (report_.ok) check(task, memory, launch, numbered ? step++ : -1);
        });
  }

  /// The operand as the kernel sees it, but never packed.
  Tensor operand_value(const Schedule::Task& task, const Launch& memory, std::size_t i) const {
    const Expr& x = operand(task.node, i);
    const std::optional<Packing>& packing = task.kernel.packing;
    Tensor value;
    if (packing && packing->operand == i && !task.packed) {
      const Node& leaf = storage_of(x).node();
      value = (is_stored(leaf) ? stored_value(leaf) : derived_.at(&leaf)).reshape(extents(x));
    } else {
      value = read(memory_, memory.in[i], x, task.in[i].pitch);
    }
    value = value.astype(wide_type(x.dtype())).copy();
    if (subject_.math != Math::strict && !subject_.device->keeps_subnormals() &&
        is_float(x.dtype())) {
      for (double& v : value.mutable_values<double>())
        v *= std::abs(v) < smallest_normal(x.dtype()) ? 0 : 1;
    }
    return value;
  }

  void check(const Schedule::Task& task, const Launch& memory, const std::function<void()>& launch,
             int step) {
    const Expr& x = task.node;
    Finding finding{.kind = "step",
                    .name = x.node().op->name(),
                    .node = x.name(),
                    .step = step,
                    .index = {},
                    .message = {}};
    const std::string which = text(
        "{} ({}{}{})", step < 0 ? "a step that folds weights" : text("step {}", step), finding.name,
        task.kernel.algorithm ? text(", {}", *task.kernel.algorithm) : "", in_node(x.name()));
    std::vector<Tensor> operands;
    for (std::size_t i = 0; i < x.node().inputs.size(); ++i) {
      const Expr& storage = storage_of(operand(x, i));
      const std::size_t* written = checksums_.find(&storage.node());
      const Address start = memory.in[i] + -offset_of(operand(x, i));
      if (written != nullptr ? *written != checksum(start, storage, task.in[i].pitch)
                             : !holds_its_parts(storage, start, task.in[i].pitch)) {
        finding.message = text("operand {} of {} was overwritten after it was computed", i, which);
        add_fault(report_, finding);
        return;
      }
      operands.push_back(operand_value(task, memory, i));
    }

    // Some parts of a concatenation may be in their place already.
    if (!contains(task.placement.in_place, true))
      for_each_run(memory.out, x, task.out.pitch,
                   [&](Address run, Int size) { poison(memory_, run, size, x.dtype()); });
    poison(memory_, memory.scratch, task.kernel.scratch_bytes, DType::float32);
    launch();
    subject_.device->wait();
    ++report_.steps;
    checksums_[&x.node()] = checksum(memory.out, x, task.out.pitch);
    const Tensor result = read(memory_, memory.out, x, task.out.pitch).astype(wide_type(x.dtype()));
    const ErrorBound expected = bound_error(x, operands, task.kernel);

    const Tensor got = result.astype(DType::float64);
    const Tensor wanted = expected.value.astype(DType::float64);
    const auto describe = [&](Int i) {
      finding.index = unravel(i, result.shape());
      finding.actual = got.values<double>()[i];
      finding.expected = wanted.values<double>()[i];
      finding.tolerance = expected.radius ? expected.radius.values<double>()[i] : 0;
    };
    if (const Int i = first_outside(result, expected, x.dtype()); i < result.size()) {
      describe(i);
      finding.message =
          text("{} gives {:.9g} at {} where the reference gives {:.9g}, with a tolerance of {:.2g}",
               which, finding.actual, finding.index, finding.expected, finding.tolerance);
      add_fault(report_, finding);
      return;
    }
    if (report_.non_finite) return;
    const auto actual = got.values<double>();
    if (const Int i = first_made_non_finite(actual, wanted.values<double>(), operands);
        i < result.size()) {
      describe(i);
      finding.message = text("{} makes {} at {}, where the reference gives {:.9g}", which,
                             finding.actual, finding.index, finding.expected);
      name_origin(subject_, x, operands, i, finding);
      report_.non_finite = finding;
    } else if (const Int k = first_unchecked(actual, wanted.values<double>(), expected.radius);
               k < result.size()) {
      describe(k);
      finding.message = text(
          "{} gives {:.9g} at {} where the reference gives {:.9g}, as a value inside it may "
          "overflow or divide by zero",
          which, finding.actual, finding.index, finding.expected);
      report_.non_finite = finding;
    }
  }

  Int first_outside(const Tensor& result, const ErrorBound& expected, DType dtype) const {
    const auto* radius = static_cast<const double*>(expected.radius.data());
    const double slack = subject_.math == Math::strict ? 0 : smallest_normal(dtype);
    const auto search = [&]<class T>(std::span<const T> got, std::span<const T> wanted) {
      Int i = 0;
      for (; i < result.size(); ++i) {
        if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]))) continue;
        const double allowed = (radius != nullptr ? radius[i] : 0) + (is_float(dtype) ? slack : 0);
        const double apart = std::abs(static_cast<double>(got[i]) - static_cast<double>(wanted[i]));
        if (allowed == 0 || !(std::isinf(allowed) || apart <= allowed)) break;
      }
      return i;
    };
    return is_float(dtype) ? search(result.values<double>(), expected.value.values<double>())
                           : search(result.values<Int>(), expected.value.values<Int>());
  }

  const Subject& subject_;
  const DeviceMemory& memory_;
  Verification& report_;
  NodeMap<Tensor> derived_;
  NodeMap<std::size_t> checksums_;
};

}  // namespace

void poison(const DeviceMemory& memory, Address address, Int bytes, DType dtype) {
  Tensor pattern = Tensor::empty(DType::uint8, {bytes});
  std::memset(pattern.mutable_data(), is_float(dtype) ? 0xff : 0xa5, bytes);
  memory.upload(pattern.data(), address, bytes);
}

void check_steps(const Subject& subject, Verification& report) {
  if (subject.device && report.ok) StepChecker(subject, report).run();
}

}  // namespace faltung
