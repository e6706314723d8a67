// What functions and devices tell about themselves.
#include "record.h"

namespace faltung::python {

void bind_reports(nb::module_& m) {
  Record<Step>(m, "Step")
      .field("op", &Step::op)
      .field("algorithm", &Step::algorithm)
      .field("detail", &Step::detail)
      .field("device", &Step::device)
      .field("name", &Step::name)
      .field("dtype", &Step::dtype)
      .field("shape", &Step::shape)
      .field("flops", &Step::flops)
      .field("bytes", &Step::bytes)
      .field("traffic", &Step::traffic)
      .printable();
  Record<Memory>(m, "Memory")
      .field("arena", &Memory::arena)
      .field("weights", &Memory::weights)
      .field("plan", &Memory::plan)
      .field("held", &Memory::held)
      .printable();
  nb::class_<Profile> profile(m, "Profile", doc("Profile"));
  Record<Profile::Entry>(profile, "Profile.Entry")
      .field("step", &Profile::Entry::step)
      .field("seconds", &Profile::Entry::seconds)
      .field("gflops", &Profile::Entry::gflops)
      .printable();
  profile.def_ro("steps", &Profile::steps, doc("Profile.steps"))
      .def_ro("seconds", &Profile::seconds, doc("Profile.seconds"))
      .def_ro("memory", &Profile::memory, doc("Profile.memory"))
      .def("__repr__", [](const Profile& self) { return to_string(self); });
  Record<DeviceInfo>(m, "DeviceInfo")
      .field("name", &DeviceInfo::name)
      .field("description", &DeviceInfo::description)
      .printable();
  def(m, "devices", &devices);
}

}  // namespace faltung::python
