// Loads a model, and runs it if it is small.
#include <faltung/error.h>
#include <faltung/model.h>

#include <string_view>

#include "memory_file.h"

namespace {

namespace ft = faltung;

ft::Tensor argument(const ft::Model::Value& input) {
  ft::Extents shape;
  for (const ft::Size& size : input.shape.value_or(ft::Shape{2, 3})) {
    shape.push_back(size.known() ? size.value() : 3);
  }
  if (ft::element_count(ft::to_shape(shape)).value() > 10'000) throw ft::Error("too large");
  ft::Tensor values = ft::Tensor::empty(ft::DType::float32, shape);
  int i = 0;
  for (float& value : values.mutable_values<float>()) value = static_cast<float>(++i % 4) - 0.5F;
  return values.astype(input.dtype);
}

void run(const ft::Model& model) {
  ft::Function::Arguments arguments;
  for (const ft::Model::Value& input : model.inputs()) arguments.push_back(argument(input));
  const ft::Function function = model.compile({.threads = 1});
  double flops = 0;
  for (const ft::Step& step : function.steps(arguments)) flops += step.flops;
  if (flops < 1e7) function(arguments);
}

}  // namespace

/// So that a large tensor is refused as it is when memory runs out.
extern "C" const char* __asan_default_options() {
  return "allocator_may_return_null=1:max_allocation_size_mb=256";
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    run(ft::load(memory_file(data, size)));
  } catch (const ft::Error& error) {
    // A refusal is no finding. Any other exception is, and so is a fault of ours.
    if (std::string_view(error.what()).find("please report it") != std::string_view::npos) throw;
  }
  return 0;
}
