// faltung.optim: the optimisers.
#include "copying.h"
#include "default_mode.h"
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
        if constexpr (std::same_as<std::tuple<Operands...>, std::tuple<Expr>>)
          warn_of_default_mode(operands...);
        return (self.*method)(operands..., {clip_norm, group != nullptr ? *group : Group()});
      },
      names..., nb::kw_only(), "clip_norm"_a = nb::none(), "group"_a = nb::none(),
      doc("Optimizer." + name));
}

template <class T, class Options>
void bind_adam(nb::module_& m, const char* name) {
  const Options defaults;
  def_init(
      nb::class_<T, Optimizer>(m, name, doc(name)),
      [](T* self, const optim::Params& params, double lr, const std::vector<double>& betas,
         double eps, double weight_decay) {
        if (betas.size() != 2) throw nb::type_error("expected betas to be two numbers");
        new (self) T(params, lr, {{betas[0], betas[1]}, eps, weight_decay});
      },
      "params"_a, "lr"_a = 1e-3,
      "betas"_a = nb::make_tuple(defaults.betas.first, defaults.betas.second),
      "eps"_a = defaults.eps, "weight_decay"_a = defaults.weight_decay);
}

struct ScheduleObject {
  optim::Schedule rate;
  /// The name of the function that made it, and that call's keywords.
  std::string maker;
  nb::dict keywords;
};

template <class... Keywords>
nb::dict keywords(Keywords&&... each) {
  return nb::borrow<nb::dict>(nb::dict().type()(std::forward<Keywords>(each)...));
}

void bind_schedules(nb::module_& m) {
  nb::class_<ScheduleObject>(
      m, "Schedule",
      "Gives the learning rate of a step, counted from 0: `optimizer.lr = schedule(step)`.")
      .def(
          "__call__", [](const ScheduleObject& self, std::int64_t step) { return self.rate(step); },
          "step"_a)
      .def_ro("_maker", &ScheduleObject::maker)
      .def_ro("_keywords", &ScheduleObject::keywords);
  for (const auto& [name, make] : {std::pair("cosine_schedule", &optim::cosine_schedule),
                                   {"linear_schedule", &optim::linear_schedule}}) {
    def(
        m, name,
        [name = name, make = make](double lr, std::int64_t steps, std::int64_t warmup,
                                   double final_lr) {
          return ScheduleObject{make(lr, steps, {warmup, final_lr}), name,
                                keywords("lr"_a = lr, "steps"_a = steps, "warmup"_a = warmup,
                                         "final_lr"_a = final_lr)};
        },
        "lr"_a, "steps"_a, nb::kw_only(), "warmup"_a = 0, "final_lr"_a = 0);
  }
  def(
      m, "step_schedule",
      [](double lr, std::int64_t step_size, double gamma) {
        return ScheduleObject{optim::step_schedule(lr, step_size, gamma), "step_schedule",
                              keywords("lr"_a = lr, "step_size"_a = step_size, "gamma"_a = gamma)};
      },
      "lr"_a, "step_size"_a, "gamma"_a = 0.1);
}

}  // namespace

void bind_optim(nb::module_ m) {
  nb::class_<Optimizer> type(m, "Optimizer", doc("Optimizer"), nb::is_weak_referenceable());
  type.def_prop_rw("lr", &Optimizer::lr, &Optimizer::set_lr, doc("Optimizer.lr"))
      .def_prop_ro("params", &Optimizer::params, doc("Optimizer.params"))
      .def(
          "accumulate",
          [](const Optimizer& self, const Expr& loss, const Operand& weight) {
            warn_of_default_mode(loss);
            return self.accumulate(loss, weight);
          },
          "loss"_a, "weight"_a = 1, doc("Optimizer.accumulate"));
  def_step<Expr>(type, "updates", &Optimizer::updates, "loss"_a);
  def_step<std::vector<Expr>>(type, "apply", &Optimizer::apply, "gradients"_a);
  def_step(type, "apply_accumulated", &Optimizer::apply_accumulated);

  def_init(
      nb::class_<optim::SGD, Optimizer>(m, "SGD", doc("SGD")),
      [](optim::SGD* self, const optim::Params& params, double lr, double momentum,
         double weight_decay,
         bool nesterov) { new (self) optim::SGD(params, lr, {momentum, weight_decay, nesterov}); },
      "params"_a, "lr"_a, "momentum"_a = 0, nb::kw_only(), "weight_decay"_a = 0,
      "nesterov"_a = false);
  bind_adam<optim::Adam, optim::AdamOptions>(m, "Adam");
  bind_adam<optim::AdamW, optim::AdamWOptions>(m, "AdamW");
  bind_schedules(m);
}

}  // namespace faltung::python
