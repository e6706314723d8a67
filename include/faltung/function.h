// Compiling expressions into functions, calling them, and looking inside them.
#pragma once

#include <faltung/expr.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace FALTUNG_API faltung {

/// What the choice of algorithms and the rewrites may trade for speed.
enum class Math : std::uint8_t {
  strict,    ///< Direct and GEMM only. Subnormals are kept, and no Inf or NaN spreads.
  standard,  ///< "default": also Winograd and folded weights. Subnormals are flushed.
  fast,      ///< Also reduced precision, where a device has it.
  bfloat16,  ///< All that the default allows, and bfloat16 operands in products, with float32 sums.
};
/// "strict", "default", "fast" or "bfloat16".
std::string to_string(Math math);
/// The mode of that name.
Math parse_math(std::string_view name);

/// Parameters, each with the value that it takes after a call.
using Updates = std::vector<std::pair<Parameter, Expr>>;

struct FunctionOptions {
  /// Parameters and their next values, which are all computed from the old ones.
  Updates updates{};
  /// A name that `devices` lists.
  std::string device = "cpu";
  /// By default, as many as the affinity mask and the CPU quota allow.
  std::optional<int> threads{};
  /// What may be traded for speed: "strict", "default", "fast" or "bfloat16".
  Math math = Math::standard;
  /// Leaves results in the device's memory. In Python they are then Tensors, not NumPy arrays.
  bool keep_on_device = false;
  /// The most bytes of plans and their weights to keep for earlier shapes. By default it is 128 MB
  /// more than twice those of the largest call.
  std::optional<std::int64_t> cache_bytes{};
};

/// One unit of a compiled function's work.
struct Step {
  std::string op;         ///< "conv", "max_pool", "elementwise", "transpose", ...
  std::string algorithm;  ///< "winograd", "direct", ...; empty where there is no choice
  std::string detail;     ///< a tile size, and what was fused
  std::string device;     ///< where it runs
  std::string name;       ///< the name of the node that it computes
  DType dtype;            ///< of the result
  Extents shape;          ///< of the result, with the axes in the order in which it is stored
  double flops;           ///< of the plain algorithm, whichever one runs
  /// The result, scratch and transformed weights together.
  std::int64_t bytes;
  /// The bytes of its operands and its result, which it must move at least once.
  std::int64_t traffic = 0;
};

/// What a call keeps in memory besides its arguments, its results and the parameters.
struct Memory {
  std::int64_t arena;    ///< bytes of intermediate values and scratch
  std::int64_t weights;  ///< bytes of folded and transformed weights
  /// An estimate of the bytes of the compiled graphs, their constants and their kernels.
  std::int64_t plan = 0;
  /// The bytes of all three that the function holds now, for these shapes and for earlier ones.
  std::int64_t held = 0;
};

/// Where a call's time goes.
struct Profile {
  /// A step and its time.
  struct Entry {
    Step step;       ///< what was timed
    double seconds;  ///< the median over the runs
    double gflops;   ///< step.flops / seconds, in billions
  };
  std::vector<Entry> steps;  ///< in the order in which they run
  double seconds;            ///< the sum over the steps
  Memory memory;             ///< what the call needs
};
/// The profile as a table.
std::string to_string(const Profile& profile);

struct ProfileOptions {
  int runs = 10;
};

struct Verification;
struct VerifyOptions {
  /// Also checks the gradients of the outputs, for every float input and parameter.
  bool grad = false;
};

/// A compiled function. It specialises itself to each new set of argument shapes, and keeps the
/// most recent plans, up to `cache_bytes`. Copies share those plans.
class Function {
 public:
  using Arguments = std::vector<Tensor>;
  struct Impl;
  explicit Function(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

  /// Computes the outputs, in new memory, and then applies the updates. Arguments are converted to
  /// the inputs' types; a float for an integer, or an integer that does not fit, is an Error.
  std::vector<Tensor> operator()(const Arguments& arguments) const;

  /// The inputs, in the order of the arguments.
  const std::vector<Expr>& inputs() const;
  /// Puts arguments that are given by position and by the inputs' names in the inputs' order.
  Arguments arrange(Arguments positional, const std::map<std::string, Tensor>& named) const;
  /// The number of threads that a call uses.
  int threads() const;
  /// The parameters that a call reads or updates, each once. A function that is built per shape
  /// and has not been called is built on its inputs as they are, unknown sizes included.
  std::vector<Parameter> state() const;

  // These take a call's arguments and change no state.

  /// The steps that a call runs, in order.
  std::vector<Step> steps(const Arguments& arguments) const;
  /// The names of the rewrites that changed the graph, each with how often it did.
  std::map<std::string, int> rewrites(const Arguments& arguments) const;
  /// The memory that a call needs.
  Memory memory(const Arguments& arguments) const;
  /// The steps, rewrites and memory as text.
  std::string explain(const Arguments& arguments) const;
  /// Times each step over `runs` runs.
  Profile profile(const Arguments& arguments, const ProfileOptions& options = {}) const;
  /// Runs with poisoned buffers, and checks every step and every rewrite against the reference.
  Verification verify(const Arguments& arguments, const VerifyOptions& options = {}) const;

 private:
  std::shared_ptr<Impl> impl_;
};

/// Compiles the outputs as a function of the inputs.
Function function(std::vector<Expr> inputs, const std::vector<Expr>& outputs,
                  FunctionOptions options = {});

/// Builds the outputs from inputs whose sizes are all known.
using Builder = std::function<std::vector<Expr>(const std::vector<Expr>& inputs)>;
/// A function whose graph depends on its arguments' sizes: `build` is called for each new set of
/// shapes that fits `inputs`, on one thread at a time.
Function function_per_shape(std::vector<Expr> inputs, Builder build, FunctionOptions options = {});

/// A device that this machine has.
struct DeviceInfo {
  std::string name;         ///< what `device` options take
  std::string description;  ///< the hardware, for people
};
/// The devices that this machine has.
std::vector<DeviceInfo> devices();

/// The library's version, such as "0.1.0".
std::string version();

}  // namespace FALTUNG_API faltung
