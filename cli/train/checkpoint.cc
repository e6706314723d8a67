#include "train/checkpoint.h"

#include <faltung/checkpoint.h>

#include <sstream>

namespace faltung::cli {
namespace {

constexpr const char* kJournal = "journal";
// The first recipe wrote neither of these.
constexpr const char* kStart = "start";
constexpr const char* kStatistics = "statistics";
constexpr const char* kAdvice = "leave out --resume to start afresh";

}  // namespace

Int Journal::best_epoch() const {
  Int best = 0;
  for (Int epoch = 1; epoch <= std::ssize(epochs); ++epoch) {
    if (score(epoch).beats(score(best))) best = epoch;
  }
  return best;
}

Beginning read_beginning(const std::string& path) {
  std::map<std::string, std::string> metadata = checkpoint_metadata(path);
  return {!metadata.contains(kStart), metadata[kStatistics] != "frozen"};
}

void Checkpoint::save(const Journal& journal) const {
  std::map<std::string, std::string> metadata = settings;
  std::string& text = metadata[kJournal] = fmt::format("{} {}", journal.steps, journal.loss);
  for (const auto& [loss, validation] : journal.epochs) {
    text += fmt::format("\n{} {} {}", loss, validation.loss, validation.accuracy);
  }
  if (!beginning.is_first_recipe) {
    metadata[kStart] = fmt::format("{} {}", journal.start.loss, journal.start.accuracy);
    metadata[kStatistics] = beginning.batch_statistics ? "of each batch" : "frozen";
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
  std::istringstream(metadata[kStart]) >> journal.start.loss >> journal.start.accuracy;
  for (const char* flag : {"--freeze", "--no-mirror"}) metadata.emplace(flag, "off");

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

}  // namespace faltung::cli
