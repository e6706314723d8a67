#include <faltung/checkpoint.h>
#include <faltung/error.h>

#include "memory_file.h"

namespace ft = faltung;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  // The state that seeds.py saves.
  static const ft::Function function =
      ft::function({},
                   {ft::parameter(ft::Tensor::zeros(ft::DType::float32, {2, 3}), "w"),
                    ft::parameter(ft::Tensor::zeros(ft::DType::int64, {}), "step"),
                    ft::parameter(ft::Tensor::zeros(ft::DType::boolean, {2}), "mask")},
                   {.threads = 1});
  try {
    ft::load_checkpoint(memory_file(data, size), function);
  } catch (const ft::Error&) {
    // A refusal is no finding. Any other exception is.
  }
  return 0;
}
