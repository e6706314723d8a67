// Weights are read once, to be packed, and afterwards only kept for `save` and `parameters`. They
// cannot stay in the model's file, which an exporter would overwrite in place. So the large ones go
// to nameless temporary files, whose pages the system can take back.
#include "onnx/source.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "graph/check.h"
#include "io/write_signals.h"

namespace faltung::onnx {
namespace {

// A temporary file costs as much as touching 25 pages, and a process has 65,000 mappings.
constexpr std::size_t kSmallestOnDisk = 256 << 10;
constexpr std::size_t kSpareDiskBytes = std::size_t{2} << 30;

[[noreturn]] void cannot(std::string_view action) {
  fail<ModelError>("cannot {} it: {}", action, std::generic_category().message(errno));
}

/// Null if opening failed.
std::shared_ptr<const int> own(int descriptor) {
  if (descriptor < 0) return nullptr;
  return {new int(descriptor), [](const int* owned) {
            close(*owned);
            delete owned;
          }};
}

/// Null if it fails.
std::shared_ptr<const void> map(int file, std::size_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, file, 0);
  if (start == MAP_FAILED) return nullptr;
  return {start, [bytes](void* mapped) { munmap(mapped, bytes); }};
}

/// Null unless the temporary folder is on a disk that has room, and no limit forbids such a file.
std::shared_ptr<const void> copy_on_disk(int from, off_t offset, std::size_t bytes) {
  std::error_code absent;
  const std::filesystem::path folder = std::filesystem::temp_directory_path(absent);
  const auto file = own(open(folder.c_str(), O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600));
  struct statfs disk{};
  if (!file || fstatfs(*file, &disk) != 0 || disk.f_type == TMPFS_MAGIC ||
      disk.f_bavail * disk.f_bsize < bytes + kSpareDiskBytes) {
    return nullptr;
  }
  const io::WriteSignalsHeld held;
  for (std::size_t left = bytes; left > 0;) {
    const ssize_t sent = sendfile(*file, from, &offset, left);
    if (sent <= 0) return nullptr;
    left -= sent;
  }
  return map(*file, bytes);
}

std::string read_to_end(int file) {
  std::string bytes;
  std::array<char, 1 << 16> block{};
  while (const ssize_t count = read(file, block.data(), block.size())) {
    if (count < 0 && errno != EINTR) cannot("read");
    if (count > 0) bytes.append(block.data(), count);
  }
  return bytes;
}

}  // namespace

Source::Source(const std::filesystem::path& path) {
  const auto file = own(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (!file || fstat(*file, &status) != 0) cannot("open");
  if (S_ISDIR(status.st_mode)) fail<ModelError>("it is a folder, not an ONNX file");
  if (S_ISFIFO(status.st_mode)) {
    const auto contents = std::make_shared<const std::string>(read_to_end(*file));
    owner_ = contents;
    bytes_ = *contents;
  } else if (status.st_size > 0) {
    owner_ = map(*file, status.st_size);
    if (!owner_) cannot("read");
    bytes_ = {static_cast<const char*>(owner_.get()), static_cast<std::size_t>(status.st_size)};
    file_ = file;
  }
}

Tensor Source::copy(std::string_view part, DType dtype, const Extents& shape) const {
  const off_t offset = part.data() - bytes_.data();
  if (file_ && part.size() >= kSmallestOnDisk) {
    if (const auto copy = copy_on_disk(*file_, offset, part.size())) {
      return Tensor::view(copy.get(), dtype, shape, copy);
    }
  }
  Tensor tensor = Tensor::empty(dtype, shape);
  char* const target = static_cast<char*>(tensor.mutable_data());
  if (!file_) part.copy(target, part.size());
  // Not through the mapping, whose pages would count as ours, and which a truncation makes fatal.
  for (std::size_t done = 0; file_ && done < part.size();) {
    const ssize_t count = pread(*file_, target + done, part.size() - done, offset + done);
    if (count == 0) fail<ModelError>("the file was truncated while it was read");
    if (count < 0) cannot("read");
    done += count;
  }
  return tensor;
}

}  // namespace faltung::onnx
