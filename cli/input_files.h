// From [NAME=]FILE words to a model's arguments.
#pragma once

#include <string>
#include <vector>

#include "inputs.h"

namespace faltung::cli {

/// The files of one call, in the order of the model's inputs.
using CallFiles = std::vector<std::string>;

/// The calls that the words ask for: one for each file if the model has one input, else one in all.
std::vector<CallFiles> assign_files(const std::vector<std::string>& words,
                                    const std::vector<Input>& inputs);

/// "model.onnx on a.npy, b.npy".
std::string describe_call(const std::string& model, const CallFiles& files);

/// The --preprocess option.
Option preprocess_option(std::string& preprocess);

/// A JPEG or PNG file as this input of the model. Without `preprocess`, it gets the preprocessing
/// that the model's metadata names.
Tensor read_picture(const std::string& path, const Model& model, const Input& input,
                    const std::string& preprocess);

/// Reads each .npy, JPEG or PNG file as its input's type, and checks its shape.
Function::Arguments read_arguments(const CallFiles& files, const Model& model,
                                   const std::string& preprocess);

}  // namespace faltung::cli
