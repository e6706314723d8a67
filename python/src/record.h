#pragma once

#include "bind.h"

namespace faltung::python {

/// Binds a struct whose fields Python reads, and which prints them.
template <class T>
class Record {
 public:
  Record(nb::handle scope, const char* name, const char* docstring)
      : type_(scope, name, docstring) {}

  template <class Field>
  Record& field(const char* name, Field T::* member) {
    type_.def_ro(name, member);
    fields_.emplace_back(name);
    return *this;
  }

  void printable() {
    type_.def("__repr__", [fields = fields_](nb::pointer_and_handle<T> self) {
      nb::list items;
      for (const std::string& name : fields) {
        items.append(nb::str("{}={!r}").format(name, self.h.attr(name.c_str())));
      }
      return nb::str("{}({})").format(self.h.type().attr("__name__"),
                                      nb::str(", ").attr("join")(items));
    });
  }

 private:
  nb::class_<T> type_;
  std::vector<std::string> fields_;
};

}  // namespace faltung::python
