#include "onnx/call.h"

#include <algorithm>

#include "onnx/constants.h"

namespace faltung::onnx {

std::size_t Call::output_count() const {
  return node_.outputs.size() - std::ranges::count(node_.outputs, "");
}

const Value& Call::value(std::size_t i) {
  if (!has(i)) fail<ModelError>("input {} is missing", i);
  inputs_read_.insert(i);
  return values_.at(node_.inputs[i]);
}

Shape Call::sizes(std::size_t i) {
  if (const HostArray* array = value(i).host()) return array->elements;
  if (is_float(value(i).dtype())) fail<ModelError>("input {} is {}, not integers", i, (*this)[i]);
  const Tensor wide = tensor(i).astype(DType::int64);
  return {wide.values<Int>().begin(), wide.values<Int>().end()};
}

Tensor Call::evaluate(const Expr& x) {
  Tensor value = constant_value(x);
  if (!value) fail<ModelError>("{} of \"{}\" is computed at run time", x, node_.name);
  return value;
}

std::optional<Shape> Call::moved_to_input(const std::string& name, Int since, std::size_t i) {
  if (opset() >= since) return has(i) ? std::optional(sizes(i)) : std::nullopt;
  const std::optional<Extents> given = find<Extents>(name);
  return given ? std::optional(to_shape(*given)) : std::nullopt;
}

bool Call::flag(const std::string& name, bool otherwise) {
  const Int given = integer(name, otherwise ? 1 : 0);
  if (given != 0 && given != 1) fail<ModelError>("{} is {}, but must be 0 or 1", name, given);
  return given == 1;
}

std::string Call::choice(const std::string& name, const std::vector<std::string>& choices) {
  std::string given = find<std::string>(name).value_or(choices.front());
  if (std::ranges::find(choices, given) == choices.end()) {
    fail<ModelError>("{} \"{}\" is not one of: {}", name, given, join(choices, ", "));
  }
  return given;
}

void Call::finish() const {
  for (const auto& [name, attribute] : node_.attributes) {
    if (!attributes_read_.contains(name)) {
      fail<ModelError>("the attribute \"{}\" is not supported at opset {}", name, opset());
    }
  }
  for (std::size_t i = 0; i < input_count(); ++i) {
    if (has(i) && !inputs_read_.contains(i)) {
      fail<ModelError>("input {} (\"{}\") is not supported at opset {}", i, node_.inputs[i],
                       opset());
    }
  }
}

const Attribute* Call::read(const std::string& name) {
  const auto found = node_.attributes.find(name);
  if (found == node_.attributes.end()) return nullptr;
  attributes_read_.insert(name);
  return &found->second;
}

int to_axis(Int axis, int ndim) {
  if (axis < -ndim || axis >= ndim) {
    fail<ShapeError>("axis {} is out of range for {} axes", axis, ndim);
  }
  return static_cast<int>(axis < 0 ? axis + ndim : axis);
}

Axes to_axes(const Shape& axes, int ndim) {
  Axes result;
  for (const Size& given : axes) {
    const int axis = to_axis(given.value(), ndim);
    if (std::ranges::count(result, axis) != 0) fail<ShapeError>("axis {} is repeated", axis);
    result.push_back(axis);
  }
  return result;
}

}  // namespace faltung::onnx
