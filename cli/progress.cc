#include "progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <utility>

namespace faltung::cli {
namespace {

using namespace std::chrono_literals;

constexpr Int kBarWidth = 24;

Int terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

Progress::Progress(Int done, Int total)
    : first_(done), total_(total), terminal_(isatty(STDERR_FILENO) != 0) {}

void Progress::show(Int done, const std::string& status) {
  const Clock::time_point now = Clock::now();
  if (terminal_ ? drawn_ && now - shown_ < 100ms : now - shown_ < 10s) return;
  shown_ = now;
  const std::string text =
      fmt::format("{:3}%  {}  {}", 100 * done / total_, time_left(done), status);
  if (!terminal_) {
    fmt::print(stderr, "{}\n", text);
    return;
  }
  const std::string bar(kBarWidth * done / total_, '#');
  const std::string line = fmt::format("[{:.<{}}] {}", bar, kBarWidth, text);
  // A line that wraps could not be drawn over.
  fmt::print(stderr, "\r{}\x1b[K", line.substr(0, terminal_width() - 1));
  drawn_ = true;
}

void Progress::clear() {
  if (std::exchange(drawn_, false)) std::fputs("\r\x1b[K", stderr);
}

std::string Progress::time_left(Int done) const {
  const std::chrono::duration<double> spent = Clock::now() - start_;
  const Int left = std::llround(spent.count() * (total_ - done) / std::max<Int>(done - first_, 1));
  if (left < 3600) return fmt::format("{}:{:02} left", left / 60, left % 60);
  return fmt::format("{}:{:02}:{:02} left", left / 3600, left / 60 % 60, left % 60);
}

}  // namespace faltung::cli
