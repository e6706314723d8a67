// Philox 4x32-10, with one item for each counter.
#include "gpu/kernels/kernels.h"
#include "gpu/source.h"
#include "ops/philox.h"

namespace faltung::gpu {

void lower_random(CommandList& list, const Node& node) {
  const Int total = product(extents(node));
  Source k(list, "philox");
  k.reads("state", Ref::operand(0), "u64");
  k.writes("y", Ref::result(), "float");
  k.size("total", total);
  k.value("stream", as<Philox>(node)->stream);
  k.add(R"(const u64 seed = state[0], calls = state[1], block = column;
u32 key0 = seed, key1 = seed >> 32;
u32 word[4] = {(u32)block, (u32)(block >> 32 | calls >> 32 << 16), (u32)stream, (u32)calls};
for (int i = 0; i < 10; ++i, key0 += 0x9E3779B9u, key1 += 0xBB67AE85u) {
  const u32 a = word[0], c = word[2];
  word[0] = mul_hi(0xCD9E8D57u, c) ^ word[1] ^ key0;
  word[1] = 0xCD9E8D57u * c;
  word[2] = mul_hi(0xD2511F53u, a) ^ word[3] ^ key1;
  word[3] = 0xD2511F53u * a;
}
for (int i = 0; i < 4; ++i) {
  if (4 * column + i < total) y[4 * column + i] = (word[i] >> 8) * (1.0f / 16777216);
})");
  k.for_each(ceil_div(total, 4), 1);
}

}  // namespace faltung::gpu
