#include "cpu/conv/prologue.h"

namespace faltung::cpu {

std::shared_ptr<const Prologue> Prologue::of(const Request& request) {
  if (request.whole == nullptr || !as<FusedLayer>(*request.whole)->prologue) return nullptr;
  return std::make_shared<const Prologue>(*request.whole);
}

Prologue::Prologue(const Node& whole)
    : first_operand_(as<FusedLayer>(whole)->layer_operands),
      runner_(PlacedRegion::of(as<FusedLayer>(whole)->parts(whole.inputs).prologue.node(), {})
                  .value()) {}

void* Prologue::compute(const Launch& launch, ConvGeometry& tile, Scratch& scratch) const {
  const Grid source = tile.spanned();
  auto* const copy = scratch.take<float>(source.pixels() * source.channels);
  const Address work{scratch.take<std::byte>(runner_.scratch_bytes())};
  Int done = 0;
  for_each_run(source, [&](Run run) {
    // The region addresses the copy as if the whole operand were there.
    const Address out = Address{copy} + (done - run.first) * Int{sizeof(float)};
    runner_.run({launch.in.subspan(first_operand_), out, {}}, work,
                [&](const auto& compute) { compute(Runs{run}); });
    done += run.end - run.first;
  });
  read_copy(tile, source.channels);
  return copy;
}

}  // namespace faltung::cpu
