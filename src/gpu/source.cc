#include "gpu/source.h"

#include <bit>

namespace faltung::gpu {
namespace {

// Half of int32's range, which leaves room for a last work-group's overhang and for a sum of two.
constexpr Int kNarrowReach = Int{1} << 30;
// What every OpenCL device takes.
constexpr std::size_t kMostArgumentBytes = 1024;
// A GPU's memory runs at full speed only with about 16 bytes on their way to each item.
constexpr Int kLoadsInFlight = 4;

void add_line(std::string& to, std::string_view code) {
  if (code.empty()) return;
  to.append(code.substr(code.starts_with('\n') ? 1 : 0));
  if (!code.ends_with('\n')) to += '\n';
}

}  // namespace

void Source::define(std::string_view code) {
  std::string lines;
  add_line(lines, code);
  if (!contains(definitions_, lines)) definitions_.push_back(std::move(lines));
}

void Source::type(std::string_view name, DType dtype) {
  define(text("typedef {} {};", c_type(dtype), name));
}

void Source::buffer(std::string_view name, Ref at, const std::string& type) {
  parameters_.push_back(text("GLOBAL u8* {0}_buffer, i64 {0}_offset", name));
  arguments_.emplace_back(at);
  add_line(locals_, text("GLOBAL {1}* __restrict {0} = (GLOBAL {1}*)({0}_buffer + {0}_offset);",
                         name, type));
}

void Source::reads(std::string_view name, Ref at, std::string_view type) {
  buffer(name, at, text("const {}", type));
}

void Source::writes(std::string_view name, Ref at, std::string_view type) {
  buffer(name, at, std::string(type));
}

void Source::size(std::string_view name, Int value) { sizes_.emplace_back(name, value); }

void Source::sizes(std::initializer_list<std::pair<std::string_view, Int>> each) {
  for (const auto& [name, value] : each) size(name, value);
}

void Source::size(std::string_view name, Int value, Int usual) {
  if (value == usual) {
    add_line(locals_, text("const Index {} = {};", name, value));
  } else {
    size(name, value);
  }
}

void Source::value(std::string_view name, const Tensor& scalar) {
  const DType dtype = scalar.dtype();
  if (dtype == DType::float32) {
    arguments_.emplace_back(std::bit_cast<std::int32_t>(scalar.values<float>()[0]));
  } else if (dtype == DType::float64) {
    arguments_.emplace_back(std::bit_cast<Int>(scalar.values<double>()[0]));
  } else {
    arguments_.emplace_back(scalar.astype(DType::int64).values<Int>()[0]);
  }
  parameters_.push_back(text("{} {}_bits", dtype == DType::float32 ? "i32" : "i64", name));
  add_line(locals_,
           text("const {0} {1} = {2}({1}_bits);", c_type(dtype), name,
                is_float(dtype) ? text("as_{}", c_type(dtype)) : text("({})", c_type(dtype))));
}

void Source::may_fault() {
  define("typedef struct { i32 raised, step; i64 index, size, is_class_id; } Fault;");
  writes("fault", {Ref::Kind::fault}, "Fault");
  parameters_.emplace_back("i32 step");
  arguments_.emplace_back(StepNumber{});
}

void Source::per_row(std::string_view code) { add_line(per_row_, code); }
void Source::add(std::string_view code) { add_line(code_, code); }

void Source::for_each(Int columns, Int rows, Dispatch::Tiling tiling) {
  sizes({{"columns", columns}, {"rows", rows}});
  if (list_.target.has_warps && tiling == Dispatch::Tiling::wide)
    return for_each_in_line(columns, rows);
  finish(text(R"(const Index row = (Index)GROUP_Y * LOCAL_HEIGHT + LOCAL_Y;
const Index column = (Index)GROUP_X * LOCAL_WIDTH + LOCAL_X;
if (row >= rows) return;
{}if (column >= columns) return;
{})",
              per_row_, code_),
         columns, rows, tiling);
}

// The rows are laid end to end, so that a warp touches one run of memory however short they are.
void Source::for_each_in_line(Int columns, Int rows) {
  const Int turns = streams_ ? kLoadsInFlight : 1;
  size("places", columns * rows);
  const std::string body =
      text("const Index row = {}, column = place - row * columns;\n{}{}",
           rows > 1 ? "(Unsigned)place / (Unsigned)columns" : "0", per_row_, code_);
  std::string code = text("Index place = (Index)GROUP_X * LOCAL_WIDTH * {} + LOCAL_X;\n", turns);
  if (turns > 1) {
    // With no test between the turns, the compiler starts all their loads before the first store.
    code += text(R"(if (place + {1} * LOCAL_WIDTH < places) {{
UNROLL({0}) for (int turn = 0; turn < {0}; ++turn, place += LOCAL_WIDTH) {{
{2}}}
return;
}}
UNROLL(1) for (; place < places; place += LOCAL_WIDTH))",
                 turns, turns - 1, body);
  } else {
    code += "if (place < places)";
  }
  finish(text("{} {{\n{}}}\n", code, body), ceil_div(columns * rows, turns), 1,
         Dispatch::Tiling::line);
}

void Source::for_each_group(Int columns, Int rows) {
  sizes({{"columns", columns}, {"rows", rows}});
  // Surplus work-groups cannot return early, as some compilers mishandle that before a barrier.
  finish("const Index row = GROUP_Y, column = GROUP_X;\n" + code_, columns, rows,
         Dispatch::Tiling::groups);
}

void Source::finish(std::string_view body, Int columns, Int rows, Dispatch::Tiling tiling) {
  if (columns == 0 || rows == 0) return;
  const auto is_large = [](const auto& entry) { return std::abs(entry.second) >= kNarrowReach; };
  const bool wide = list_.reach >= kNarrowReach || std::ranges::any_of(sizes_, is_large);
  std::size_t bytes = 0;
  for (const auto& argument : arguments_) bytes += std::holds_alternative<Ref>(argument) ? 16 : 8;
  for (const auto& [name, value] : sizes_) {
    if (bytes += wide ? 8 : 4; bytes > kMostArgumentBytes) {
      add_line(locals_, text("const Index {} = {};", name, value));
      continue;
    }
    parameters_.push_back("Index " + name);
    if (wide) {
      arguments_.emplace_back(value);
    } else {
      arguments_.emplace_back(static_cast<std::int32_t>(value));
    }
  }
  std::string source =
      text("typedef i{0} Index; typedef u{0} Unsigned;\n{1}KERNEL void {2}({3}) {{\n{4}{5}}}\n",
           wide ? 64 : 32, join(definitions_, ""), name_, join(parameters_, ", "), locals_, body);
  list_.commands.emplace_back(
      Dispatch{name_, std::move(source), std::move(arguments_), columns, rows, tiling});
}

}  // namespace faltung::gpu
