#include "io/atomic_file.h"

#include <faltung/io.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <system_error>

#include "graph/check.h"
#include "io/write_signals.h"

namespace faltung::io {
namespace {

namespace fs = std::filesystem;

constexpr const char* kOpenFiles = "/proc/self/fd";

void check(bool succeeded) {
  if (!succeeded) fail("cannot write it: {}", std::generic_category().message(errno));
}

int open_file(const fs::path& path, int flags) {
  return ::open(path.c_str(), flags | O_CLOEXEC, 0666);
}

class Descriptor {
 public:
  explicit Descriptor(int fd) : fd_(fd) { check(fd_ >= 0); }
  ~Descriptor() { ::close(fd_); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  int get() const { return fd_; }

 private:
  int fd_;
};

void write_all(const Descriptor& file, const std::vector<std::string_view>& parts) {
  const WriteSignalsHeld held;
  for (std::string_view bytes : parts) {
    while (!bytes.empty()) {
      const ssize_t written = ::write(file.get(), bytes.data(), bytes.size());
      check(written >= 0 || errno == EINTR);
      if (written > 0) bytes.remove_prefix(written);
    }
  }
}

/// Whether the path stands for a file that the program has open, and which may have no other name.
bool names_descriptor(const fs::path& path) {
  const fs::path folder = path.parent_path();
  return folder == "/dev/fd" ||
         (folder.filename() == "fd" && folder.native().starts_with("/proc/")) ||
         path == "/dev/stdout" || path == "/dev/stderr";
}

}  // namespace

fs::path write_target(const fs::path& path) {
  constexpr int kMostLinks = 40;  // Linux's own limit
  fs::path target = fs::path(".") / path;
  for (int links = 0; links < kMostLinks; ++links) {
    std::error_code error;
    // This follows every link but one to nothing.
    target = fs::weakly_canonical(target, error);
    if (error) fail("cannot write it: {}", error.message());
    const fs::path next = fs::read_symlink(target, error);
    if (error) return target;
    target = target.parent_path() / next;
  }
  fail("cannot write it: {}", std::generic_category().message(ELOOP));
}

void write_atomically(const fs::path& path, const std::vector<std::string_view>& parts,
                      Contents contents) {
  struct stat previous{};
  const bool replaces = ::stat(path.c_str(), &previous) == 0;
  const bool is_state = contents == Contents::state;
  // Renaming would put a plain file in the place of a device or a pipe.
  const bool is_stream = replaces && !S_ISREG(previous.st_mode);
  if (is_stream && is_state) fail("cannot write it: it is not a regular file");
  if (is_stream || (!is_state && names_descriptor(path))) {
    write_all(Descriptor(open_file(path, O_WRONLY | O_TRUNC)), parts);
    return;
  }
  if (replaces && !is_state) check(::access(path.c_str(), W_OK) == 0);

  const fs::path target = write_target(path);
  const Descriptor folder(open_file(target.parent_path(), O_RDONLY | O_DIRECTORY));
  const fs::path temporary =
      target.parent_path() / text(".faltung-{:08x}.tmp", std::random_device()());
  // A file without a name goes with a process that is killed. NFS and others have no such files.
  const int unnamed =
      ::access(kOpenFiles, X_OK) == 0 ? open_file(target.parent_path(), O_WRONLY | O_TMPFILE) : -1;
  const Descriptor file(unnamed >= 0 ? unnamed : open_file(temporary, O_WRONLY | O_CREAT | O_EXCL));
  try {
    if (replaces) check(::fchmod(file.get(), previous.st_mode & 0777U) == 0);
    write_all(file, parts);
    if (is_state || replaces) check(::fsync(file.get()) == 0);
    if (unnamed >= 0) {
      // A link cannot replace a file, so this takes a name for the moment before the renaming.
      const std::string source = text("{}/{}", kOpenFiles, unnamed);
      check(::linkat(AT_FDCWD, source.c_str(), AT_FDCWD, temporary.c_str(), AT_SYMLINK_FOLLOW) ==
            0);
    }
    check(::rename(temporary.c_str(), target.c_str()) == 0);
  } catch (const Error&) {
    ::unlink(temporary.c_str());
    throw;
  }
  // Makes the new name last. EINVAL is from a file system that does not flush folders.
  if (is_state) check(::fsync(folder.get()) == 0 || errno == EINVAL);
}

}  // namespace faltung::io

void faltung::save_bytes(const std::filesystem::path& path, std::string_view bytes) {
  in_context(path.string(), [&] { io::write_atomically(path, {bytes}); });
}
