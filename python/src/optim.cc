// faltung.optim: the optimisers.
#include "bind.h"
#include "options.h"

namespace faltung::python {

namespace {

using optim::Optimizer;

/// Binds `method(operands..., options)`, with the options as keywords after the named operands.
template <class... Operands, class Method, class... Names>
void def_step(nb::class_<Optimizer>& type, const std::string& name, Method method,
              const Names&... names) {
  type.def(
      name.c_str(),
      [method](const Optimizer& self, const Operands&... operands, std::optional<double> clip_norm,
               const Group* group) {
        return (self.*method)(operands..., {clip_norm, group != nullptr ? *group : Group()});
      },
      names..., nb::kw_only(), "clip_norm"_a = nb::none(), "group"_a = nb::none(),
      doc("Optimizer." + name));
}

template <class T, class Options>
void bind_adam(nb::module_& m, const char* name) {
  const Options defaults;
  nb::class_<T, Optimizer>(m, name, doc(name))
      .def(
          "__init__",
          [](T* self, const optim::Params& params, double lr, const std::vector<double>& betas,
             double eps, double weight_decay) {
            if (betas.size() != 2) throw nb::type_error("expected betas to be two numbers");
            new (self) T(params, lr, {{betas[0], betas[1]}, eps, weight_decay});
          },
          "params"_a, "lr"_a = 1e-3,
          "betas"_a = nb::make_tuple(defaults.betas.first, defaults.betas.second),
          "eps"_a = defaults.eps, "weight_decay"_a = defaults.weight_decay);
}

}  // namespace

void bind_optim(nb::module_ m) {
  nb::class_<Optimizer> type(m, "Optimizer", doc("Optimizer"));
  type.def_prop_rw("lr", &Optimizer::lr, &Optimizer::set_lr, doc("Optimizer.lr"))
      .def_prop_ro("params", &Optimizer::params, doc("Optimizer.params"))
      .def("accumulate", &Optimizer::accumulate, "loss"_a, "weight"_a = 1,
           doc("Optimizer.accumulate"));
  def_step<Expr>(type, "updates", &Optimizer::updates, "loss"_a);
  def_step<std::vector<Expr>>(type, "apply", &Optimizer::apply, "gradients"_a);
  def_step(type, "apply_accumulated", &Optimizer::apply_accumulated);

  nb::class_<optim::SGD, Optimizer>(m, "SGD", doc("SGD"))
      .def(
          "__init__",
          [](optim::SGD* self, const optim::Params& params, double lr, double momentum,
             double weight_decay, bool nesterov) {
            new (self) optim::SGD(params, lr, {momentum, weight_decay, nesterov});
          },
          "params"_a, "lr"_a, "momentum"_a = 0, nb::kw_only(), "weight_decay"_a = 0,
          "nesterov"_a = false);
  bind_adam<optim::Adam, optim::AdamOptions>(m, "Adam");
  bind_adam<optim::AdamW, optim::AdamWOptions>(m, "AdamW");
}

}  // namespace faltung::python
