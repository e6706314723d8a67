#pragma once

#include "bind.h"

namespace faltung::python {

/// Binds a struct whose fields Python reads, and which prints them.
template <class T>
class Record {
 public:
  /// `path` is "Step", or "Profile.Entry" for a struct inside another.
  Record(nb::handle scope, const std::string& path)
      : type_(scope, path.substr(path.rfind('.') + 1).c_str(), doc(path)), path_(path) {}

  template <class Field>
  Record& field(const char* name, Field T::* member) {
    type_.def_ro(name, member, doc(path_ + "." + name));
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
  std::string path_;
  std::vector<std::string> fields_;
};

}  // namespace faltung::python
