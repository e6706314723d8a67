#include <faltung/error.h>
#include <faltung/io.h>

#include "memory_file.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    // The conversion reads every element.
    faltung::load_npy(memory_file(data, size)).astype(faltung::DType::float64);
  } catch (const faltung::Error&) {
    // A refusal is no finding. Any other exception is.
  }
  return 0;
}
