// The `winograd` algorithm. One item transforms one tile of one channel in its registers, and each
// position of the transformed tile goes to a matrix of its own. A dilated convolution is tiled as
// the dense ones that it interleaves.
#include "gpu/conv/conv.h"
#include "ops/winograd_matrices.h"

namespace faltung::gpu {
namespace {

using Matrix = std::vector<std::vector<double>>;
/// The expressions of a tile's values, by row.
using Tile = std::vector<std::vector<std::string>>;

template <class Rows>
Matrix to_matrix(const Rows& rows) {
  Matrix result;
  for (const auto& row : rows) result.emplace_back(row.begin(), row.end());
  return result;
}

template <class T>
std::vector<std::vector<T>> flipped(const std::vector<std::vector<T>>& rows) {
  std::vector<std::vector<T>> result(rows[0].size());
  for (const auto& row : rows) {
    for (std::size_t j = 0; j < row.size(); ++j) result[j].push_back(row[j]);
  }
  return result;
}

/// The matrices that lead into the transformed domain, along one axis. Their transposes lead back.
struct Transforms {
  Matrix input{{1}}, weights{{1}}, output{{1}};

  template <int M>
  static Transforms of() {
    using W = WinogradMatrices<M>;
    return {to_matrix(W::input()), to_matrix(W::weights()), to_matrix(W::output())};
  }
  Int positions() const { return std::ssize(input); }
  Int outputs() const { return std::ssize(output[0]); }
};

/// Prints matrix * tile, in variables that start with `name`.
Tile times(Source& k, const Matrix& matrix, const Tile& tile, std::string_view name) {
  Tile result(matrix.size());
  for (std::size_t i = 0; i < matrix.size(); ++i) {
    for (std::size_t j = 0; j < tile[0].size(); ++j) {
      std::string sum;
      for (std::size_t t = 0; t < tile.size(); ++t) {
        if (matrix[i][t] == 0) continue;
        const std::string factor = text("{:.9e}f", matrix[i][t]);
        sum = sum.empty() ? text("{} * {}", factor, tile[t][j])
                          : text("MULTIPLY_ADD({}, {}, {})", factor, tile[t][j], sum);
      }
      result[i].push_back(text("{}{}{}", name, i, j));
      k.add(text("const T {} = {};", result[i].back(), sum));
    }
  }
  return result;
}

/// Prints down * tile * across transposed. The kernel must have the macros GET(i, j), for the
/// tile's values, and PUT(i, j, value), for those of the result.
void transform(Source& k, const Matrix& down, const Matrix& across) {
  Tile tile(down[0].size());
  for (std::size_t i = 0; i < tile.size(); ++i) {
    for (std::size_t j = 0; j < across[0].size(); ++j) {
      tile[i].push_back(text("a{}{}", i, j));
      k.add(text("const T a{0}{1} = GET({0}, {1});", i, j));
    }
  }
  tile = flipped(times(k, across, flipped(times(k, down, tile, "b")), "c"));
  for (std::size_t i = 0; i < tile.size(); ++i) {
    for (std::size_t j = 0; j < tile[i].size(); ++j)
      k.add(text("PUT({}, {}, {});", i, j, tile[i][j]));
  }
}

// The offsets of a value of a tile: in a grid, in the matrices and in the weights.
constexpr const char* kPlaces = R"(
#define IN_GRID(i, j) \
  (top + i * dilation_h >= 0 && top + i * dilation_h < grid_h && \
   left + j * dilation_w >= 0 && left + j * dilation_w < grid_w)
#define GRID(i, j) (image * grid_image + channel * grid_channel + \
  ((plane * grid_h + top + i * dilation_h) * grid_w + left + j * dilation_w) * grid_pixel)
#define MATRICES(i, j) ((i * POSITIONS + j) * position_step + (group * height + r) * width + column)
#define WEIGHTS(i, j) (group * group_step + output * output_step + k % inputs * input_step + \
  ((k / inputs * TAPS_DOWN + i) * 3 + j) * tap_step))";

class Winograd final : public ConvAlgorithm {
 public:
  Winograd(const Layer& layer, const Transforms& down, const Transforms& across)
      : ConvAlgorithm(down.positions() * across.positions() * layer.w.groups,
                      layer.geometry.out.size[0] * layer.geometry.out.size[kDepth] *
                          tiles(layer.geometry, kHeight, down) *
                          tiles(layer.geometry, kWidth, across),
                      layer.geometry.kernel[kDepth] * layer.w.inputs),
        layer_(layer),
        down_(down),
        across_(across) {}

  Algorithm kind() const override { return Algorithm::winograd; }
  std::string detail() const override {
    const Int side = across_.outputs();
    return down_.outputs() == 1 ? text("F({},3)", side) : text("F({0}x{0},3x3)", side);
  }

  Ref read_input(CommandList& list, Int first, Int height, Int width) const override {
    const Block block{list.scratch(batch * height * width, layer_.dtype), first, height, width};
    read_tiles(list, Ref::operand(0), layer_.geometry, block, &Transforms::input);
    return block.at;
  }

  Ref read_gradient(CommandList& list, Int first, Int height, Int width) const override {
    const Block block{list.scratch(batch * height * width, layer_.dtype), first, height, width};
    read_tiles(list, Ref::operand(1), SpacedGeometry::pointwise(layer_.geometry.out), block,
               &Transforms::output);
    return block.at;
  }

  Ref place_output(CommandList& list, Int /*first*/, Int height, Int width) const override {
    return list.scratch(batch * height * width, layer_.dtype);
  }

  void write_output(CommandList& list, const Block& block) const override {
    const Int used = std::min(block.height, rows - block.first);
    Source k = start(list, "winograd_output", block, used);
    locate_tile(k, layer_.geometry.out, block.first, {});
    k.reads("x", block.at);
    declare_store(k, layer_.fused, layer_.dtype);
    k.define(R"(#define GET(i, j) x[MATRICES(i, j)]
#define PUT(i, j, value) if (IN_GRID(i, j)) STORE(GRID(i, j), channel, value))");
    k.add("const Index channel = group * columns + column, plane = first_plane;");
    transform(k, flipped(down_.output), flipped(across_.output));
    k.for_each(layer_.w.outputs, layer_.w.groups * used);
  }

  void pack_weights(CommandList& list, Int height, Int width) const override {
    Source k = start(list, "winograd_weights", {Ref::result(), 0, height, width}, height);
    locate_weights(k);
    k.reads("x", layer_.weights());
    k.writes("y", Ref::result());
    k.sizes({{"depth", depth}, {"outputs", layer_.w.outputs}});
    k.define(R"(#define GET(i, j) (k < depth && output < outputs ? x[WEIGHTS(i, j)] : 0)
#define PUT(i, j, value) y[MATRICES(i, j)] = value)");
    k.add("const Index k = r, output = column;");
    transform(k, down_.weights, across_.weights);
    k.for_each(width, layer_.w.groups * height, Dispatch::Tiling::square);
  }

  void write_weights(CommandList& list, const Block& block) const override {
    Source k = start(list, "winograd_weight_grad", block, layer_.w.outputs);
    locate_weights(k);
    k.reads("x", block.at);
    k.writes("y", Ref::result().at(layer_.w.offset, layer_.dtype));
    k.define(R"(#define GET(i, j) x[MATRICES(i, j)]
#define PUT(i, j, value) y[WEIGHTS(i, j)] = value)");
    k.add("const Index k = column, output = r;");
    transform(k, flipped(down_.weights), flipped(across_.weights));
    k.for_each(depth, layer_.w.groups * layer_.w.outputs);
  }

 private:
  static Int tiles(const SpacedGeometry& s, int axis, const Transforms& transforms) {
    const Int phases = std::min(s.dilation[axis], s.out.size[axis]);
    return phases * ceil_div(ceil_div(s.out.size[axis], s.dilation[axis]), transforms.outputs());
  }

  /// A kernel with a row of items for each `group` and each row `r` of the first `used` in a block.
  Source start(CommandList& list, std::string name, const Block& block, Int used) const {
    Source k(list, std::move(name));
    k.type("T", layer_.dtype);
    k.define(text("enum {{ POSITIONS = {}, TAPS_DOWN = {}, TILE_H = {}, TILE_W = {} }};",
                  across_.positions(), down_.weights[0].size(), down_.outputs(),
                  across_.outputs()));
    k.define(kPlaces);
    k.sizes({{"height", block.height},
             {"width", block.width},
             {"used", used},
             {"position_step", layer_.w.groups * block.height * block.width}});
    k.per_row("const Index group = row / used, r = row % used;");
    return k;
  }

  void locate_weights(Source& k) const {
    const Filter& w = layer_.w;
    k.sizes({{"inputs", w.inputs},
             {"group_step", w.group_stride},
             {"input_step", w.input_stride},
             {"output_step", w.output_stride},
             {"tap_step", w.tap_stride[kWidth]}});
  }

  /// Declares the `tile` of row r, and its image, first_plane, top and left in the grid.
  void locate_tile(Source& k, const Grid& grid, Int first, const Dims& before) const {
    const SpacedGeometry& s = layer_.geometry;
    declare(k, "grid", grid);
    k.size("planes", s.out.size[kDepth], 1);
    k.sizes({{"first", first},
             {"tiles_h", tiles(s, kHeight, down_)},
             {"tiles_w", tiles(s, kWidth, across_)},
             {"phases_h", std::min(s.dilation[kHeight], s.out.size[kHeight])},
             {"phases_w", std::min(s.dilation[kWidth], s.out.size[kWidth])},
             {"dilation_h", s.dilation[kHeight]},
             {"dilation_w", s.dilation[kWidth]},
             {"before_d", before[kDepth]},
             {"before_h", before[kHeight]},
             {"before_w", before[kWidth]}});
    k.per_row(R"(const Index tile = first + r, tx = tile % tiles_w, ty = tile / tiles_w % tiles_h;
const Index image = tile / tiles_w / tiles_h / planes;
const Index first_plane = tile / tiles_w / tiles_h % planes - before_d;
const Index top = ty % phases_h + ty / phases_h * TILE_H * dilation_h - before_h;
const Index left = tx % phases_w + tx / phases_w * TILE_W * dilation_w - before_w;)");
  }

  /// Transforms the tiles of a geometry's input into a block.
  void read_tiles(CommandList& list, Ref from, const SpacedGeometry& geometry, const Block& block,
                  Matrix Transforms::* matrix) const {
    const Int channels = geometry.in.channels / layer_.w.groups;
    Source k = start(list, "winograd_input", block, block.height);
    locate_tile(k, geometry.in, block.first, geometry.before);
    k.reads("x", from);
    k.writes("y", block.at);
    k.size("kernel_d", geometry.kernel[kDepth], 1);
    k.sizes(
        {{"all_tiles", rows}, {"channels", channels}, {"dilation_d", geometry.dilation[kDepth]}});
    k.define(R"(#define GET(i, j) (is_data && IN_GRID(i, j) ? x[GRID(i, j)] : 0)
#define PUT(i, j, value) y[MATRICES(i, j)] = value)");
    k.add(R"(const Index tz = kernel_d == 1 ? 0 : column / channels;
const Index channel = (group - tz) * channels + column, plane = first_plane + tz * dilation_d;
const bool is_data =
    tile < all_tiles && column < kernel_d * channels && plane >= 0 && plane < grid_d;)");
    transform(k, down_.*matrix, across_.*matrix);
    k.for_each(block.width, layer_.w.groups * block.height);
  }

  Layer layer_;
  Transforms down_, across_;
};

}  // namespace

bool suits_winograd(const SpacedGeometry& s) {
  return product(s.stride) == 1 && product(s.spacing) == 1 && s.kernel[kWidth] == 3 &&
         (s.kernel[kHeight] == 3 || s.kernel[kHeight] == 1);
}

std::unique_ptr<ConvAlgorithm> winograd(const Layer& layer, int tile) {
  const Transforms across = tile == 2 ? Transforms::of<2>() : Transforms::of<4>();
  return std::make_unique<Winograd>(
      layer, layer.geometry.kernel[kHeight] == 3 ? across : Transforms{}, across);
}

}  // namespace faltung::gpu
