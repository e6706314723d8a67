// What the MPI module gives the library.
#pragma once

#include <faltung/group.h>

#include <cstddef>
#include <span>
#include <string>

namespace faltung {

/// Every rank must make the same calls. Each call has a `label`, whose lines say what it is and
/// what it carries. If the ranks' labels differ, all of them throw, and no data moves.
class Communicator {
 public:
  virtual ~Communicator() = default;
  virtual int rank() const = 0;
  virtual int size() const = 0;

  /// The mean over the ranks of `count` floats or doubles, with the same bits on each.
  virtual void mean(const std::string& label, DType dtype, std::int64_t count, const void* from,
                    void* to) const = 0;
  /// Overwrites each buffer with rank 0's.
  virtual void broadcast(const std::string& label,
                         std::span<const std::span<std::byte>> buffers) const = 0;
};

}  // namespace faltung

/// The module's one symbol. The first call starts MPI, and the result lives as long as the process.
extern "C" FALTUNG_API const faltung::Communicator* faltung_mpi_world();
