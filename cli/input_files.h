// From [NAME=]FILE words to a model's arguments.
#pragma once

#include <string>
#include <vector>

#include "input_image.h"

namespace faltung::cli {

/// The files of one call, in the order of the model's inputs.
using CallFiles = std::vector<std::string>;

/// The calls that the words ask for: one for each file, also in a folder, if the model has one
/// input, and else one in all. Inside a folder, those that are `written` to are passed over.
std::vector<CallFiles> assign_files(const std::vector<std::string>& words,
                                    const std::vector<Input>& inputs,
                                    const std::vector<std::string>& written = {});

/// "model.onnx on a.npy, b.npy".
std::string describe_call(const std::string& model, const CallFiles& files);

struct Arguments {
  Function::Arguments values;
  /// The first of them that is an image.
  std::optional<Picture> picture;
};
/// Reads each .npy file or image as its input's type, and checks its shape.
Arguments read_arguments(const CallFiles& files, const Model& model, const Preprocessing& how);

}  // namespace faltung::cli
