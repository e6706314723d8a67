// Groups of processes.
#include "bind.h"

namespace faltung::python {

void bind_group(nb::module_& m) {
  nb::class_<Group>(m, "Group", doc("Group"))
      .def(nb::init<>(), doc("Group.Group"))
      .def_prop_ro("rank", &Group::rank, doc("Group.rank"))
      .def_prop_ro("size", &Group::size, doc("Group.size"))
      .def(
          "mean", [](const Group& self, const Single& value) { return self.mean({value})[0]; },
          "values"_a, doc("Group.mean"))
      .def("mean", &Group::mean, "values"_a)
      .def(
          "broadcast",
          [](const Group& self, const std::vector<Parameter>& parameters) {
            const nb::gil_scoped_release unlock;
            self.broadcast(parameters);
          },
          "parameters"_a, doc("Group.broadcast"))
      .def("__repr__", [](const Group& self) {
        return nb::str("Group(rank={}, size={})").format(self.rank(), self.size());
      });
  def(m, "mpi_world", &mpi_world, nb::call_guard<nb::gil_scoped_release>());
  def(m, "started_by_mpirun", &started_by_mpirun);
}

}  // namespace faltung::python
