// What functions and devices tell about themselves.
#include "record.h"

namespace faltung::python {

void bind_reports(nb::module_& m) {
  Record<Step>(m, "Step", doc("Step"))
      .field("op", &Step::op)
      .field("algorithm", &Step::algorithm)
      .field("detail", &Step::detail)
      .field("device", &Step::device)
      .field("name", &Step::name)
      .field("dtype", &Step::dtype)
      .field("shape", &Step::shape)
      .field("flops", &Step::flops)
      .field("bytes", &Step::bytes)
      .printable();
  Record<Memory>(m, "Memory", doc("Memory"))
      .field("arena", &Memory::arena)
      .field("weights", &Memory::weights)
      .printable();
  nb::class_<Profile> profile(m, "Profile", doc("Profile"));
  Record<Profile::Entry>(profile, "Entry", "A step, its median time and its GFLOP/s.")
      .field("step", &Profile::Entry::step)
      .field("seconds", &Profile::Entry::seconds)
      .field("gflops", &Profile::Entry::gflops)
      .printable();
  profile.def_ro("steps", &Profile::steps)
      .def_ro("seconds", &Profile::seconds)
      .def_ro("memory", &Profile::memory)
      .def("__repr__", [](const Profile& self) { return to_string(self); });
  Record<DeviceInfo>(m, "DeviceInfo", "A device's name, as `device=` takes it, and its hardware.")
      .field("name", &DeviceInfo::name)
      .field("description", &DeviceInfo::description)
      .printable();
  def(m, "devices", &devices);
}

}  // namespace faltung::python
