// Processes that train one model together, each on its own part of every batch.
#pragma once

#include <faltung/expr.h>

#include <memory>
#include <utility>
#include <vector>

namespace FALTUNG_API faltung {

class Communicator;

/// The processes of one job, which are called its ranks. All of them must call the functions that
/// hold a `mean`, and `broadcast`, in the same order. Copies are the same group.
class Group {
 public:
  /// This process alone. It needs no MPI.
  Group() = default;
  explicit Group(std::shared_ptr<const Communicator> ranks) : ranks_(std::move(ranks)) {}

  /// This process's number, from 0.
  int rank() const;
  /// The number of processes.
  int size() const;

  /// Each float expression averaged over the ranks, with the same bits on every rank. Expressions
  /// of one type travel in one message. Shapes that differ between ranks are a ShapeError.
  std::vector<Expr> mean(const std::vector<Expr>& values) const;
  /// Gives the parameters, of any type, the values that they have on rank 0.
  void broadcast(const std::vector<Parameter>& parameters) const;

 private:
  std::shared_ptr<const Communicator> ranks_;
};

/// All the processes that `mpirun` started; without it, this process alone. A DeviceError if MPI is
/// not installed.
Group mpi_world();
/// Whether `mpirun` or another MPI launcher started this process. It needs no MPI.
bool started_by_mpirun();

}  // namespace FALTUNG_API faltung
