#include "ops/philox.h"

#include <Random123/philox.h>

namespace faltung {

// The generator's authors' own library, against which each device's version is checked.
void Philox::evaluate(const Node& /*node*/, Values in, Tensor& out) const {
  const auto state = in[0].values<Int>();
  const auto seed = static_cast<std::uint64_t>(state[0]);
  const philox4x32_key_t key = {
      {static_cast<std::uint32_t>(seed), static_cast<std::uint32_t>(seed >> 32U)}};
  const auto y = out.mutable_values<double>();
  for (std::size_t i = 0; i < y.size(); ++i) {
    const auto [a, b, c, d] = philox_counter(i / 4, stream, state[1]);
    y[i] = (philox4x32_R(10, {{a, b, c, d}}, key).v[i % 4] >> 8U) * 0x1p-24;
  }
}

}  // namespace faltung
