#include "output_files.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <set>
#include <system_error>

namespace faltung::cli {
namespace {

namespace fs = std::filesystem;

/// The name as a visible file's, on any file system. ONNX names are often like "/fc/Gemm:0".
std::string safe_name(std::string name) {
  std::size_t length = std::min<std::size_t>(name.size(), 200);  // File systems allow 255.
  while (length > 0 && (name[length] & 0xc0) == 0x80) --length;  // Cut between characters.
  name.resize(length);
  const auto unsafe = [](unsigned char c) {
    return c < 0x80 && std::isalnum(c) == 0 && c != '-' && c != '.';
  };
  std::ranges::replace_if(name, unsafe, '_');
  if (name.empty() || name[0] == '.' || name[0] == '-') name.insert(0, "_");
  return name;
}

/// Safe names that differ even where case does not count. One that is safe already has first claim.
std::vector<std::string> distinct_names(const std::vector<std::string>& wanted) {
  std::set<std::string> taken;
  const auto claim = [&](std::string name) {
    for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    return taken.insert(name).second;
  };
  std::vector<std::string> names(wanted.size());
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (safe_name(wanted[i]) == wanted[i] && claim(wanted[i])) names[i] = wanted[i];
  }
  std::map<std::string, int> repeats;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (!names[i].empty()) continue;
    const std::string base = names[i] = safe_name(wanted[i]);
    while (!claim(names[i])) names[i] = fmt::format("{}-{}", base, 1 + ++repeats[base]);
  }
  return names;
}

}  // namespace

std::vector<std::string> call_names(const std::vector<CallFiles>& calls) {
  std::vector<fs::path> paths;
  std::map<fs::path, std::set<fs::path>> folders_of_stem;
  for (const CallFiles& files : calls) {
    const fs::path& path =
        paths.emplace_back(files.empty() ? fs::path() : fs::absolute(files[0]).lexically_normal());
    folders_of_stem[path.stem()].insert(path.parent_path());
  }
  std::vector<std::string> names;
  for (const fs::path& path : paths) {
    // The folders are sorted, so what the first and the last have in common, all have.
    const std::set<fs::path>& folders = folders_of_stem[path.stem()];
    const fs::path& first = *folders.begin();
    const auto shared =
        std::distance(first.begin(), std::ranges::mismatch(first, *folders.rbegin()).in1);
    const fs::path folder = path.parent_path();
    std::string& name = names.emplace_back();
    for (auto part = std::next(folder.begin(), shared); part != folder.end(); ++part)
      name += part->string() + "_";
    name += path.stem();
  }
  return names;
}

std::vector<std::string> prepare_files(const std::string& directory,
                                       const std::vector<std::string>& names,
                                       const std::string& extension,
                                       const std::vector<CallFiles>& calls,
                                       const std::string& option) {
  std::error_code error;
  fs::create_directories(directory, error);
  if (error) fail("{}: cannot make this directory: {}", directory, error.message());
  std::set<fs::path> inputs;
  for (const CallFiles& files : calls) {
    for (const std::string& file : files) inputs.insert(fs::weakly_canonical(file, error));
  }
  std::vector<std::string> paths = distinct_names(names);
  for (std::string& path : paths) {
    path = fs::path(directory) / (path + extension);
    if (fs::exists(path, error) && inputs.contains(fs::weakly_canonical(path))) {
      fail("{}: an output would overwrite this input; choose another directory for {}", path,
           option);
    }
  }
  return paths;
}

std::vector<std::vector<std::string>> prepare_output_files(const std::string& directory,
                                                           const std::vector<std::string>& outputs,
                                                           const std::vector<CallFiles>& calls) {
  std::vector<std::string> wanted;
  for (const std::string& call : call_names(calls)) {
    for (const std::string& output : outputs)
      wanted.push_back(calls.size() > 1 ? fmt::format("{}.{}", call, output) : output);
  }
  std::vector<std::vector<std::string>> paths(calls.size());
  for (std::size_t i = 0;
       const std::string& path : prepare_files(directory, wanted, ".npy", calls, "-o"))
    paths[i++ / outputs.size()].push_back(path);
  return paths;
}

void check_writable(const std::string& path, const std::string& model) {
  std::error_code error;
  // PyTorch's exporter keeps the weights in the second of these.
  if (fs::equivalent(path, model, error) || fs::equivalent(path, model + ".data", error)) {
    fail("{}: this would overwrite the model; choose another name", path);
  }
  const auto check = [&](bool succeeded) {
    if (!succeeded) fail("{}: cannot write it: {}", path, std::generic_category().message(errno));
  };
  check(access(path.c_str(), W_OK) == 0 || errno == ENOENT);
  if (fs::exists(path) && !fs::is_regular_file(path)) {
    fail("{}: cannot write it: it is not a regular file", path);
  }
  // Only making a file shows that the folder allows it.
  fs::path target = fs::absolute(path);
  while (fs::is_symlink(target)) target = target.parent_path() / fs::read_symlink(target);
  std::string probe = fs::weakly_canonical(target).replace_filename(".faltung-XXXXXX");
  const int file = mkstemp(probe.data());
  check(file >= 0);
  close(file);
  unlink(probe.c_str());
}

}  // namespace faltung::cli
