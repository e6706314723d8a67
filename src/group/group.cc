// Groups of processes, and loading the MPI module.
#include <faltung/array.h>
#include <faltung/group.h>

#include <cstdlib>

#include "modules/module.h"
#include "ops/group_mean.h"
#include "ops/movement.h"

namespace faltung {
namespace {

/// Replaces the values at `places` by their means, which travel in one message of `dtype`.
void average(const std::shared_ptr<const Communicator>& ranks, DType dtype,
             const std::vector<Expr*>& places) {
  GroupMean op{ranks, {}};
  Exprs flat;
  for (const Expr* x : places) {
    op.shapes.push_back(x->shape());
    flat.push_back(x->astype(dtype).reshape({element_count(x->shape())}));
  }
  // An empty step would not run, and the other ranks would wait for it.
  flat.push_back(zeros({1}, dtype));
  const Expr message = make(std::move(op), {concat(flat)});
  Size first = 0;
  for (Expr* x : places) {
    *x = make(Part{first, x->shape()}, {message}).astype(x->dtype());
    first = first + element_count(x->shape());
  }
}

}  // namespace

int Group::rank() const { return ranks_ ? ranks_->rank() : 0; }
int Group::size() const { return ranks_ ? ranks_->size() : 1; }

Exprs Group::mean(const Exprs& values) const {
  Exprs result = values;
  std::vector<Expr*> singles;
  std::vector<Expr*> doubles;
  for (Expr& x : result) {
    if (!is_float(x.dtype())) fail("Group.mean: {} is not a float; convert it with astype", x);
    (x.dtype() == DType::float64 ? doubles : singles).push_back(&x);
  }
  if (size() == 1) return result;
  if (!singles.empty()) average(ranks_, DType::float32, singles);
  if (!doubles.empty()) average(ranks_, DType::float64, doubles);
  return result;
}

void Group::broadcast(const std::vector<Parameter>& parameters) const {
  if (size() == 1) return;
  std::string label = "a broadcast";
  std::vector<Tensor> values;
  std::vector<std::span<std::byte>> buffers;
  for (const Parameter& parameter : parameters) {
    Tensor& value = values.emplace_back(parameter.value().copy());
    buffers.emplace_back(static_cast<std::byte*>(value.mutable_data()), value.bytes());
    label += text("\n{}", value);
  }
  in_context("Group.broadcast", [&] { ranks_->broadcast(label, buffers); });
  for (std::size_t i = 0; i < values.size(); ++i) parameters[i].assign(values[i]);
}

Group mpi_world() {
  static const auto open = in_context("mpi_world", [] {
    return reinterpret_cast<decltype(&faltung_mpi_world)>(
        module_entry("mpi", "faltung_mpi_world",
                     "Install Open MPI (on Debian, openmpi-bin and libopenmpi-dev), and then build "
                     "Faltung again"));
  });
  if (!started_by_mpirun()) return {};
  // The module owns it.
  const Group world({in_context("mpi_world", open), [](const Communicator* /*ranks*/) {}});
  // Under another MPI's launcher, each process would believe itself alone.
  if (const char* started = std::getenv("PMI_SIZE");
      started != nullptr && world.size() == 1 && std::string_view(started) != "1") {
    fail<DeviceError>(
        "mpi_world: the launcher started {} processes, but MPI sees one; use the mpirun of the MPI "
        "that Faltung was built with",
        started);
  }
  return world;
}

bool started_by_mpirun() {
  // Set by Open MPI's launcher, by those that speak PMIx, and by MPICH's.
  return std::ranges::any_of(std::array{"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_SIZE"},
                             [](const char* name) { return std::getenv(name) != nullptr; });
}

}  // namespace faltung
