#include "input_shapes.h"

#include <algorithm>
#include <charconv>
#include <random>

namespace faltung::cli {
namespace {

/// "1x3x224x224", or "1,3,224,224". A scalar's shape is empty.
Extents parse_extents(const std::string& text) {
  Extents extents;
  for (std::size_t start = 0; !text.empty() && start <= text.size();) {
    const std::size_t end = std::min(text.find_first_of("x,", start), text.size());
    Int size = -1;
    const char* stop = std::from_chars(text.data() + start, text.data() + end, size).ptr;
    if (size < 0 || stop != text.data() + end) fail("expected sizes such as 1x3x224x224");
    extents.push_back(size);
    start = end + 1;
  }
  return extents;
}

/// What is known so far of the inputs' shapes.
struct Shapes {
  std::vector<std::optional<Extents>> given;
  Bindings sizes{};
};

void add_word(const std::string& word, const std::vector<Input>& inputs, Shapes& shapes) {
  std::optional<Assignment> named = parse_assignment(word, inputs);
  if (!named && inputs.size() == 1 && word.find('=') == std::string::npos) named = {0, word};
  if (!named) fail("it does not start with an input's name and '=': {}", describe(inputs));
  const Input& input = inputs[named->input];
  const Extents extents = parse_extents(named->value);
  if (!fits(extents, input)) fail("it does not fit {}", describe(input));
  if (std::exchange(shapes.given[named->input], extents)) {
    fail("{} is given twice", describe(input));
  }
  for (std::size_t axis = 0; input.shape && axis < extents.size(); ++axis) {
    if (const auto name = (*input.shape)[axis].name()) shapes.sizes.emplace(*name, extents[axis]);
  }
}

/// Binds the input's first size to 1, and says whether it was still unknown.
bool assume_batch_of_one(const Input& input, Bindings& sizes) {
  if (!input.shape || input.shape->empty()) return false;
  const std::optional<std::string> name = input.shape->front().name();
  return name && sizes.emplace(*name, 1).second;
}

/// The input's declared shape, with the sizes that other inputs have fixed.
Extents complete(const Input& input, const Bindings& sizes) {
  if (!input.shape) {
    fail("{} needs a shape: pass one such as --shape {}=1x3x224x224", describe(input), input.name);
  }
  Shape shape;
  std::string pattern;
  for (const Size& declared : *input.shape) {
    shape.push_back(declared.substitute(sizes));
    pattern +=
        (pattern.empty() ? "" : "x") + (shape.back().known() ? to_string(shape.back()) : "?");
  }
  if (!std::ranges::all_of(shape, &Size::known)) {
    fail("{} has unknown sizes: fill them in with --shape {}={}", describe(input), input.name,
         pattern);
  }
  return to_extents(shape);
}

}  // namespace

Option shape_option(std::vector<std::string>& words) {
  return {.names = "--shape",
          .target = &words,
          .help = "An input's shape, as in x=1x3x224x224; repeat it for other inputs",
          .placeholder = "[NAME=]SIZES"};
}

Function::Arguments make_arguments(const std::vector<std::string>& words,
                                   const std::vector<Input>& inputs) {
  Shapes shapes{.given = std::vector<std::optional<Extents>>(inputs.size())};
  for (const std::string& word : words) {
    about("--shape " + word, [&] { add_word(word, inputs, shapes); });
  }

  std::vector<std::string> notes;
  Function::Arguments arguments;
  std::mt19937 rng;  // the same values at every run
  std::normal_distribution<float> normal;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Input& input = inputs[i];
    const std::optional<Extents>& given = shapes.given[i];
    if (!given && assume_batch_of_one(input, shapes.sizes)) {
      notes.push_back("using a batch of 1 for " + describe(input) + "; --shape sets another");
    }
    Tensor values = Tensor::zeros(DType::float32, given ? *given : complete(input, shapes.sizes));
    if (is_float(input.dtype)) {
      for (float& value : values.mutable_values<float>()) value = normal(rng);
    }
    arguments.push_back(values.astype(input.dtype));
  }
  for (const std::string& note : notes) report(note);  // Last, so that an error comes first.
  return arguments;
}

}  // namespace faltung::cli
