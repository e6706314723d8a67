// Prints one kernel, and adds its launch to a command list:
//
//   Source k(list, "twice");
//   k.type("T", DType::float32);
//   k.reads("x", Ref::operand(0));
//   k.writes("y", Ref::result());
//   k.size("pitch", 100);
//   k.add("y[row * pitch + column] = 2 * x[row * pitch + column];");
//   k.for_each(100, 30);
//
// Sizes are arguments, so another shape gives the same text and needs no build. They have the type
// Index, which is 32 bits wide where that is enough.
#pragma once

#include "gpu/command_list.h"

namespace faltung::gpu {

/// The C type that stores an element. That of a 16-bit float holds its bits.
inline std::string_view c_type(DType dtype) { return type_info(dtype).c_type; }

class Source {
 public:
  Source(CommandList& list, std::string name) : list_(list), name_(std::move(name)) {}
  const Target& target() const { return list_.target; }

  /// Puts text before the kernel, unless it is there already.
  void define(std::string_view code);
  void type(std::string_view name, DType dtype);

  void reads(std::string_view name, Ref at, std::string_view type = "T");
  void writes(std::string_view name, Ref at, std::string_view type = "T");
  void size(std::string_view name, Int value);
  void sizes(std::initializer_list<std::pair<std::string_view, Int>> each);
  /// A size that is part of the text if it has its `usual` value, which the compiler can then use.
  void size(std::string_view name, Int value, Int usual);
  /// An argument that has the type and the value of a scalar, in a type that is computed in.
  void value(std::string_view name, const Tensor& scalar);
  void value(std::string_view name, Int number) { value(name, Tensor::from<Int>({number}, {})); }
  /// Declares `fault` and `step`, through which an index that is out of range is reported.
  void may_fault();

  /// Code that depends on `row` but not on `column`. A CPU runs it once for a work-group's row.
  void per_row(std::string_view code);
  void add(std::string_view code);

  /// Says that the code is short, and that the kernel does little but move memory.
  void streams() { streams_ = true; }

  /// Runs the code for each `column` and `row`. Neighbours in a row should touch adjacent memory.
  void for_each(Int columns, Int rows, Dispatch::Tiling tiling = Dispatch::Tiling::wide);
  /// Runs the code in work-groups of any width, each with its own `column` and `row`.
  void for_each_group(Int columns, Int rows);

 private:
  void buffer(std::string_view name, Ref at, const std::string& type);
  void for_each_in_line(Int columns, Int rows);
  void finish(std::string_view body, Int columns, Int rows, Dispatch::Tiling tiling);

  CommandList& list_;
  std::string name_;
  std::vector<std::string> definitions_;
  std::string locals_, per_row_, code_;
  bool streams_ = false;
  std::vector<std::string> parameters_;
  decltype(Dispatch::arguments) arguments_;
  std::vector<std::pair<std::string, Int>> sizes_;
};

}  // namespace faltung::gpu
