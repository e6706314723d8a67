// Checks of gradients and of devices, and their reports.
#include "function.h"
#include "record.h"
#include "unlocked.h"

namespace faltung::python {

void bind_verify(nb::module_& m) {
  Record<Finding>(m, "Finding")
      .field("kind", &Finding::kind)
      .field("name", &Finding::name)
      .field("node", &Finding::node)
      .field("step", &Finding::step)
      .field("index", &Finding::index)
      .field("actual", &Finding::actual)
      .field("expected", &Finding::expected)
      .field("tolerance", &Finding::tolerance)
      .field("operation", &Finding::operation)
      .field("message", &Finding::message)
      .printable();
  nb::class_<Verification>(m, "Verification", doc("Verification"))
      .def_ro("ok", &Verification::ok, doc("Verification.ok"))
      .def_ro("fault", &Verification::fault, doc("Verification.fault"))
      .def_ro("non_finite", &Verification::non_finite, doc("Verification.non_finite"))
      .def_ro("steps", &Verification::steps, doc("Verification.steps"))
      .def_ro("rewrites", &Verification::rewrites, doc("Verification.rewrites"))
      .def_ro("derivatives", &Verification::derivatives, doc("Verification.derivatives"))
      .def("__bool__", [](const Verification& self) { return self.ok; })
      .def("__repr__", [](const Verification& self) { return to_string(self); });

  const auto order = "order"_a = CheckGradOptions().order;
  const auto device = "device"_a = "cpu";
  def(
      m, "check_grad",
      [](const nb::callable& f, const Function::Arguments& args, int order,
         const std::string& device) {
        const Builder build = [&](const std::vector<Expr>& inputs) {
          const nb::gil_scoped_acquire lock;
          return load<Exprs>(f(*nb::cast(inputs))).list;
        };
        return unlocked([&] { return check_grad(build, args, {order, device}); });
      },
      "f"_a, "args"_a, nb::kw_only(), order, device);
  def(
      m, "check_grad",
      [](const Exprs& inputs, const Exprs& outputs, const Function::Arguments& args, int order,
         const std::string& device) {
        return unlocked(
            [&] { return check_grad(inputs.list, outputs.list, args, {order, device}); });
      },
      "inputs"_a, "outputs"_a, "args"_a, nb::kw_only(), order, device);
}

void bind_selftest(nb::module_& m) {
  nb::class_<Selftest> report(m, "Selftest", doc("Selftest"));
  Record<Selftest::Case>(report, "Selftest.Case")
      .field("name", &Selftest::Case::name)
      .field("fault", &Selftest::Case::fault)
      .field("steps", &Selftest::Case::steps)
      .printable();
  report.def_ro("ok", &Selftest::ok, doc("Selftest.ok"))
      .def_ro("device", &Selftest::device, doc("Selftest.device"))
      .def_ro("cases", &Selftest::cases, doc("Selftest.cases"))
      .def("__bool__", [](const Selftest& self) { return self.ok; })
      .def("__repr__", [](const Selftest& self) { return to_string(self); });
  def(
      m, "selftest",
      [](const std::string& device, std::optional<int> threads, const MathName& math,
         const std::string& only) {
        return unlocked([&] { return selftest({device, threads, parse_math(math), only}); });
      },
      "device"_a = "cpu", nb::kw_only(), "threads"_a = nb::none(), "math"_a = "default",
      "only"_a = "");
}

}  // namespace faltung::python
