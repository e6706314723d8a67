// Where `-o` writes.
#pragma once

#include <faltung/model.h>

#include <string>
#include <vector>

#include "input_files.h"

namespace faltung::cli {

/// Makes the directory, and gives a path in it for each output of each call: OUTPUT.npy, or
/// FILE.OUTPUT.npy if there are several calls. All differ, and none is one of the calls' files.
std::vector<std::vector<std::string>> prepare_output_files(const std::string& directory,
                                                           const std::vector<Model::Value>& outputs,
                                                           const std::vector<CallFiles>& calls);

/// An Error unless a file can be written at `path`, which must not be the file `model`.
void check_writable(const std::string& path, const std::string& model);

}  // namespace faltung::cli
