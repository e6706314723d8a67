#pragma once

#include <cstdint>

namespace faltung {

/// To what a kernel's products may round their operands, from the finest to the coarsest.
enum class Factors : std::uint8_t { exact, tf32, bfloat16 };

}  // namespace faltung
