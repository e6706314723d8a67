// Parses the command line and turns errors into an exit status. Only this file sees CLI11.
#include <faltung/function.h>
#include <sys/resource.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cerrno>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <iostream>
#include <limits>
#include <new>
#include <system_error>

#include "command.h"

namespace faltung::cli {
namespace {

CLI::Option* bind(CLI::App& app, const Option& option, bool* flag) {
  return app.add_flag(option.names, *flag, option.help);
}

CLI::Option* bind(CLI::App& app, const Option& option, std::optional<int>* count) {
  const auto store = [count](const int& value) { *count = value; };
  return app.add_option_function<int>(option.names, store, option.help)
      ->check(CLI::Range(1, std::numeric_limits<int>::max()).description(""));
}

CLI::Option* bind(CLI::App& app, const Option& option, Int* number) {
  return app.add_option(option.names, *number, option.help)
      ->check(CLI::Range(Int{0}, Int{std::numeric_limits<std::uint32_t>::max()}).description(""));
}

CLI::Option* bind(CLI::App& app, const Option& option, double* number) {
  const auto store = [number, &option](const double& value) {
    if (!(value > 0) || std::isinf(value)) {
      throw CLI::ValidationError(option.names, fmt::format("{} is not a positive number", value));
    }
    *number = value;
  };
  return app.add_option_function<double>(option.names, store, option.help);
}

CLI::Option* bind(CLI::App& app, const Option& option, std::string* text) {
  // An unset shell variable must not pass for an option that was left out.
  const auto filled = [](const std::string& value) -> std::string {
    return value.empty() ? "the value is empty" : "";
  };
  return app.add_option(option.names, *text, option.help)->check(filled);
}

CLI::Option* bind(CLI::App& app, const Option& option, std::vector<std::string>* list) {
  // A repeated option takes one value at a time, so that it cannot swallow what follows it.
  return app.add_option(option.names, *list, option.help)
      ->allow_extra_args(!option.names.starts_with('-'));
}

void add_command(CLI::App& parent, const Command& command, Status& status) {
  CLI::App& app = *parent.add_subcommand(command.name, command.summary);
  app.footer("Example:\n  " + command.example);
  app.callback([&] { status = command.run(); });
  for (const Option& option : command.options) {
    CLI::Option* added =
        std::visit([&](auto* target) { return bind(app, option, target); }, option.target);
    added->type_name(option.placeholder)->required(option.required);
    if (!option.choices.empty()) added->check(CLI::IsMember(option.choices));
  }
}

/// Makes the system's limits end the command with a message, and not by a bare signal.
void explain_limits() {
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGXCPU, [](int /*signal*/) {
    constexpr std::string_view kMessage = "faltung: the limit on CPU time (ulimit -t) is used up\n";
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kMessage.data(), kMessage.size());
    _exit(static_cast<int>(Status::bad_input));
  });
  // The hard limit kills at once, so the soft one must come first.
  rlimit seconds{};
  getrlimit(RLIMIT_CPU, &seconds);
  if (seconds.rlim_max == RLIM_INFINITY || seconds.rlim_max < 2) return;
  seconds.rlim_cur = std::min(seconds.rlim_cur, seconds.rlim_max - 1);
  setrlimit(RLIMIT_CPU, &seconds);
}

Status parse_and_run(int argc, char** argv) {
  const std::vector<Command> commands = {
      run_command(),     train_command(),  quantize_command(), bench_command(),
      explain_command(), verify_command(), selftest_command(), devices_command(),
  };
  CLI::App app("Runs and trains convolutional networks from ONNX files.", "faltung");
  app.set_version_flag("--version", "faltung " + version());
  app.footer("`faltung SUBCOMMAND --help` lists a command's options.");
  app.require_subcommand(0, 1);
  Status status = Status::done;
  for (const Command& command : commands) add_command(app, command, status);

  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) fail("no command was given\n\n{}", app.help());
  } catch (const CLI::Success& request) {  // --help or --version
    app.exit(request);
  } catch (const CLI::ParseError& error) {
    const std::vector<CLI::App*> chosen = app.get_subcommands();
    if (chosen.empty()) fail("\"{}\" is not a command\n\n{}", argv[1], app.help());
    fail("{}\nSee `faltung {} --help`.", error.what(), chosen.front()->get_name());
  }
  if (std::fflush(stdout) != 0) {
    fail("cannot write to standard output: {}", std::generic_category().message(errno));
  }
  return status;
}

}  // namespace

void report(const std::string& message) {
  std::cerr << "faltung: " + message + '\n';  // cerr flushes standard output first.
}

}  // namespace faltung::cli

int main(int argc, char** argv) {
  namespace cli = faltung::cli;
  cli::explain_limits();
  try {
    return static_cast<int>(cli::parse_and_run(argc, argv));
  } catch (const std::bad_alloc&) {
    cli::report("out of memory");
  } catch (const std::exception& error) {
    cli::report(error.what());
  }
  return static_cast<int>(cli::Status::bad_input);
}
