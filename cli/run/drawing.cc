// Drawing an answer on its picture.
#include <utf8proc.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <memory>
#include <numbers>
#include <ranges>

#include "run/answer.h"

// It defines functions that we do not call.
#pragma GCC diagnostic ignored "-Wunused-function"
#include <stb/stb_easy_font.h>

namespace faltung::cli {
namespace {

using Colour = std::array<float, 3>;

/// Steps of the golden ratio round the circle of hues keep neighbouring classes far apart.
Colour colour_of(Int index) {
  const double hue = static_cast<double>(index) * std::numbers::phi;
  Colour colour{};
  for (int c = 0; c < 3; ++c)
    colour[c] = static_cast<float>(0.6 + 0.4 * std::cos(2 * std::numbers::pi * (hue - c / 3.0)));
  return colour;
}

/// The font has only ASCII. Accents are left out, and any other character is a question mark.
std::string in_ascii(const std::string& text) {
  utf8proc_uint8_t* mapped = nullptr;
  const auto options = UTF8PROC_NULLTERM | UTF8PROC_DECOMPOSE | UTF8PROC_STRIPMARK;
  utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.c_str()), 0, &mapped,
               static_cast<utf8proc_option_t>(
                   options));  // NOLINT(clang-analyzer-optin.core.EnumCastOutOfRange)
  const std::unique_ptr<utf8proc_uint8_t, decltype(&std::free)> owner(mapped, std::free);
  std::string result;
  for (const unsigned char c :
       mapped != nullptr ? std::string(reinterpret_cast<char*>(mapped)) : text) {
    if ((c & 0xc0U) != 0x80) result += c >= ' ' && c <= '~' ? static_cast<char>(c) : '?';
  }
  return result;
}

class Canvas {
 public:
  explicit Canvas(const Tensor& planes)
      : height_(planes.shape()[1]),
        width_(planes.shape()[2]),
        unit_(std::max<Int>((height_ + width_) / 700, 1)),
        pixels_(Tensor::empty(DType::float32, {3, height_, width_})) {
    for (Int first = 0; first < pixels_.size(); first += planes.size())
      std::ranges::copy(planes.values<float>(), pixels_.mutable_values<float>().begin() + first);
  }
  const Tensor& pixels() const { return pixels_; }

  /// Class 0 of a mask without boxes is the background.
  void tint(const Tensor& mask, std::int32_t first_class) {
    const std::span<float> values = pixels_.mutable_values<float>();
    std::map<Int, Colour> colours;
    for (Int i = 0; const std::int32_t index : mask.values<std::int32_t>()) {
      if (index >= first_class) {
        if (!colours.contains(index)) colours[index] = colour_of(index);
        for (Int c = 0; const float value : colours[index]) {
          float& pixel = values[c++ * mask.size() + i];
          pixel = (pixel + value) / 2;
        }
      }
      ++i;
    }
  }

  void frame(const Box& box, const std::string& label) {
    const auto corner = [&](int i) { return Int{std::llround(box.corners[i])}; };
    const Int left = corner(0), top = corner(1), right = corner(2), bottom = corner(3),
              line = unit_ + 1;
    const Colour colour = colour_of(box.index);
    fill(left, top, right, top + line, colour);
    fill(left, bottom - line, right, bottom, colour);
    fill(left, top, left + line, bottom, colour);
    fill(right - line, top, right, bottom, colour);
    write(left, std::max<Int>(top - kLine * unit_, 0), label, colour);
  }

  /// A line of the list in the top left corner.
  void list(Int index, const std::string& text) {
    write(0, listed_++ * kLine * unit_, text, colour_of(index));
  }

 private:
  static constexpr Int kLine = 12, kMargin = 2;

  void fill(Int left, Int top, Int right, Int bottom, const Colour& colour) {
    const std::span<float> values = pixels_.mutable_values<float>();
    for (Int c = 0; c < 3; ++c) {
      for (Int y = std::max<Int>(top, 0); y < std::min(bottom, height_); ++y) {
        for (Int x = std::max<Int>(left, 0); x < std::min(right, width_); ++x)
          values[(c * height_ + y) * width_ + x] = colour[c];
      }
    }
  }

  void write(Int left, Int top, const std::string& words, const Colour& background) {
    std::string text = in_ascii(words.substr(0, 200));
    const Int length = (stb_easy_font_width(text.data()) + 2 * kMargin) * unit_;
    left = std::max<Int>(std::min(left, width_ - length), 0);
    fill(left, top, left + length, top + kLine * unit_, background);
    // Each stroke is four vertices, of x, y, z and a colour. No letter has more than this many.
    constexpr std::size_t kMostStrokes = 32;
    std::vector<std::array<std::array<float, 4>, 4>> strokes(kMostStrokes * text.size());
    strokes.resize(stb_easy_font_print(kMargin, kMargin, text.data(), nullptr, strokes.data(),
                                       static_cast<int>(strokes.size() * sizeof strokes[0])));
    const auto scaled = [&](float position) { return std::lround(position) * unit_; };
    for (const auto& stroke : strokes)
      fill(left + scaled(stroke[0][0]), top + scaled(stroke[0][1]), left + scaled(stroke[2][0]),
           top + scaled(stroke[2][1]), {});
  }

  Int height_, width_;
  Int unit_;  ///< the pixels in a stroke's width
  Tensor pixels_;
  Int listed_ = 0;
};

}  // namespace

Tensor draw(const Tensor& planes, const Answer& answer, const Labels& labels) {
  Canvas canvas(planes);
  const auto& [boxes, mask] = answer.findings;
  if (mask) canvas.tint(mask, boxes ? 0 : 1);
  if (boxes) {
    for (const Box& box : std::views::reverse(*boxes))
      canvas.frame(box, fmt::format("{} {:.2f}", label_of(box.index, labels), box.score));
  } else if (mask) {
    for (const auto& [index, pixels] : pixels_by_class(mask)) {
      if (index > 0) canvas.list(index, label_of(index, labels));
    }
  }
  for (const Result& output : answer.outputs) {
    for (const Class& each : output.top.empty() ? Ranking() : output.top[0])
      canvas.list(each.index, fmt::format("{} {:.2f}", label_of(each.index, labels),
                                          each.softmax.value_or(each.score)));
  }
  return canvas.pixels();
}

}  // namespace faltung::cli
