#include "train/files.h"

#include <faltung/checkpoint.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <system_error>

namespace faltung::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kJournal = "journal";
constexpr const char* kAdvice = "leave out --resume to start afresh";

}  // namespace

void Checkpoint::save(const Journal& journal) const {
  std::map<std::string, std::string> metadata = settings;
  std::string& text = metadata[kJournal] = fmt::format("{} {}", journal.steps, journal.loss);
  for (const auto& [loss, validation] : journal.epochs) {
    text += fmt::format("\n{} {} {}", loss, validation.loss, validation.accuracy);
  }
  save_checkpoint(path, functions, metadata);
}

Journal Checkpoint::load() const {
  std::map<std::string, std::string> metadata;
  try {
    metadata = load_checkpoint(path, functions);
  } catch (Error& error) {
    error.add_context(
        "", fmt::format("\nResume with the same model, data and options, or {}.", kAdvice));
    throw;
  }
  Journal journal;
  std::istringstream text(metadata[kJournal]);
  if (!(text >> journal.steps >> journal.loss) || journal.steps < 0) {
    fail("{}: `faltung train` did not write this checkpoint", path);
  }
  for (Epoch e{}; text >> e.loss >> e.validation.loss >> e.validation.accuracy;) {
    journal.epochs.push_back(e);
  }

  std::string differences;
  for (const auto& [key, value] : settings) {
    if (metadata[key] == value) continue;
    differences += differences.empty() ? "" : " and ";
    differences += key.starts_with("--") ? fmt::format("{} {} (not {})", key, metadata[key], value)
                                         : "a different " + key;
  }
  if (!differences.empty()) fail("{}: it was made with {}; {}", path, differences, kAdvice);
  return journal;
}

void check_writable(const std::string& path, const std::string& model) {
  std::error_code error;
  // PyTorch's exporter keeps the weights in the second of these.
  if (fs::equivalent(path, model, error) || fs::equivalent(path, model + ".data", error)) {
    fail("{}: this would overwrite the model that is being trained; choose another name for -o",
         path);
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
