// The numbers of the fields that we read and write, from onnx.proto.
#pragma once

#include <cstdint>

namespace faltung::onnx::schema {

// clang-format off
namespace model {
enum : std::uint32_t { ir_version = 1, producer = 2, domain = 4, version = 5, description = 6,
                       graph = 7, opset = 8, metadata = 14,
                       function = 25 };
}
namespace opset { enum : std::uint32_t { domain = 1, version = 2 }; }
namespace entry { enum : std::uint32_t { key = 1, value = 2 }; }
namespace function {
enum : std::uint32_t { name = 1, input = 4, output = 5, node = 7, opset = 9, domain = 10,
                       default_attribute = 11, overload = 13 };
}
namespace graph {
enum : std::uint32_t { node = 1, name = 2, initializer = 5, description = 10, input = 11,
                       output = 12, sparse_initializer = 15 };
}
namespace node {
enum : std::uint32_t { input = 1, output = 2, name = 3, op = 4, attribute = 5, domain = 7,
                       overload = 8 };
}
namespace attribute {
enum : std::uint32_t { name = 1, real = 2, integer = 3, string = 4, tensor = 5, graph = 6,
                       reals = 7, integers = 8, strings = 9, type_proto = 14, type = 20,
                       reference = 21, sparse_tensor = 22 };
/// The `type` of an attribute whose value is in this field.
constexpr std::int64_t type_of(std::uint32_t field) { return field == sparse_tensor ? 11 : field - 1; }
}
namespace tensor {
enum : std::uint32_t { dims = 1, type = 2, segment = 3, floats = 4, int32s = 5, int64s = 7,
                       name = 8, raw = 9, doubles = 10, uint64s = 11,
                       external = 13, location = 14 };
constexpr std::int64_t kExternal = 1;
}
namespace sparse_tensor { enum : std::uint32_t { values = 1, indices = 2, dims = 3 }; }
namespace value_info { enum : std::uint32_t { name = 1, type = 2 }; }
namespace type { enum : std::uint32_t { tensor = 1, sequence = 4, optional = 9 }; }
namespace container { enum : std::uint32_t { element = 1 }; }
namespace tensor_type { enum : std::uint32_t { element = 1, shape = 2 }; }
namespace shape { enum : std::uint32_t { axis = 1 }; }
namespace axis { enum : std::uint32_t { size = 1, name = 2 }; }
// clang-format on

}  // namespace faltung::onnx::schema
