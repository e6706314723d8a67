// Random expressions.
#include "copying.h"

namespace faltung::python {

void bind_random(nb::module_& m) {
  const auto dtype = "dtype"_a = "float32";
  def_init(
      nb::class_<Random>(m, "Random", doc("Random"), nb::is_weak_referenceable()),
      [](Random* self, std::uint64_t seed, std::string name) {
        new (self) Random(seed, std::move(name));
      },
      "seed"_a, "name"_a = "random", doc("Random.Random"))
      .def("uniform", &Random::uniform, "shape"_a, "low"_a = 0, "high"_a = 1, dtype,
           doc("Random.uniform"))
      .def("normal", &Random::normal, "shape"_a, "mean"_a = 0, "std"_a = 1, dtype,
           doc("Random.normal"))
      .def("truncated_normal", &Random::truncated_normal, "shape"_a, "mean"_a = 0, "std"_a = 1,
           dtype, doc("Random.truncated_normal"))
      .def("bernoulli", &Random::bernoulli, "shape"_a, "p"_a = 0.5, dtype, doc("Random.bernoulli"))
      .def_prop_ro("state", &Random::state, doc("Random.state"));
  def(m, "dropout", &dropout, "x"_a, "p"_a, "rng"_a);
}

}  // namespace faltung::python
