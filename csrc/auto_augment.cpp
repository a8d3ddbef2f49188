#include "pictures.h"

namespace nlcl {
namespace {

// In the order of Code, in nlcl_fast/ops/auto_augment/program.py.
enum Code : int32_t {
  kKeep,
  kWarp,
  kBrightness,
  kColour,
  kContrast,
  kSharpness,
  kPosterize,
  kSolarize,
  kAutoContrast,
  kEqualize
};

struct Instruction {
  Code code;
  int32_t operands[6];
};

using Source = const uint8_t* __restrict;
using Target = uint8_t* __restrict;

inline uint8_t blend(int32_t value, int32_t other, int32_t ratio) {
  return std::min(std::max(other + (ratio * (value - other) >> 16), 0), 255);
}

// Applies one instruction to one planar picture.
class Editor {
 public:
  explicit Editor(const Gather& shape)
      : channels_(shape.channels), height_(shape.height), width_(shape.width), area_(shape.area) {}

  void apply(const Instruction& instruction, Source in, Target out) const {
    const int32_t amount = instruction.operands[0];
    switch (instruction.code) {
      case kWarp:
        return warp(instruction.operands, in, out);
      case kBrightness:
        return map(in, out, [=](uint8_t value) { return blend(value, 0, amount); });
      case kColour:
        return saturate(amount, in, out);
      case kContrast:
        return map(in, out, [=, mean = mean_grey(in)](uint8_t value) { return blend(value, mean, amount); });
      case kSharpness:
        return sharpen(amount, in, out);
      case kPosterize:
        return map(in, out, [=](uint8_t value) { return value & amount; });
      case kSolarize:
        return map(in, out, [=](uint8_t value) { return value >= amount ? 255 - value : value; });
      case kAutoContrast:
        for (Index start = 0; start < channels_ * area_; start += area_) stretch(in + start, out + start);
        return;
      case kEqualize:
        for (Index start = 0; start < channels_ * area_; start += area_) equalize(in + start, out + start);
        return;
      default:
        std::copy_n(in, channels_ * area_, out);
    }
  }

 private:
  template <class Change>
  void map(Source in, Target out, Change change) const {
    for (Index i = 0, size = channels_ * area_; i < size; ++i) out[i] = change(in[i]);
  }

  static int32_t grey(Source in, Index area, Index i) {
    return (19589 * in[i] + 38470 * in[area + i] + 7471 * in[2 * area + i]) >> 16;
  }

  int32_t mean_grey(Source in) const {
    const Index area = area_;
    const uint32_t total = channels_ == 3 ? sum(area, [&](Index i) { return uint32_t(grey(in, area, i)); })
                                          : sum(area, [&](Index i) { return uint32_t{in[i]}; });
    return (total + area / 2) / area;
  }

  void saturate(int32_t ratio, Source in, Target out) const {
    const Index area = area_;
    if (channels_ != 3) return void(std::copy_n(in, area, out));
    for (Index c = 0; c < 3; ++c)
      for (Index i = 0; i < area; ++i) out[c * area + i] = blend(in[c * area + i], grey(in, area, i), ratio);
  }

  // A crop, mirror or translation, which moves whole runs of pixels.
  void slide(bool mirror, Index shift_x, Index shift_y, Source in, Target out) const {
    const Index first = std::max<Index>(mirror ? shift_x - width_ + 1 : -shift_x, 0);
    const Index last = std::min(mirror ? shift_x + 1 : width_ - shift_x, width_);
    std::fill_n(out, channels_ * area_, 0);
    if (first >= last) return;
    for (Index start = 0; start < channels_ * area_; start += area_) {
      for (Index y = std::max<Index>(-shift_y, 0); y < std::min(height_ - shift_y, height_); ++y) {
        const uint8_t* run = in + start + (y + shift_y) * width_ + (mirror ? shift_x - last + 1 : shift_x + first);
        uint8_t* into = out + start + y * width_ + first;
        mirror ? std::reverse_copy(run, run + last - first, into) : std::copy(run, run + last - first, into);
      }
    }
  }

  void warp(const int32_t* matrix, Source in, Target out) const {
    constexpr int32_t kOne = 1 << 16;
    if ((matrix[0] == kOne || matrix[0] == -kOne) && matrix[1] == 0 && matrix[3] == 0 && matrix[4] == kOne)
      return slide(matrix[0] < 0, matrix[2] >> 16, matrix[5] >> 16, in, out);

    const uint32_t height = height_, width = width_, xx = matrix[0], yx = matrix[3];
    int32_t* __restrict origin = origin_.get();
    for (uint32_t y = 0; y < height; ++y) {
      const uint32_t first_column = matrix[1] * y + matrix[2], first_line = matrix[4] * y + matrix[5];
      for (Index x = 0; x < width; ++x) {
        // Unsigned, so that a position before the picture compares as one far beyond it.
        const uint32_t column = (first_column + xx * uint32_t(x)) >> 16, line = (first_line + yx * uint32_t(x)) >> 16;
        origin[Index{y} * width + x] = (column < width) & (line < height) ? int32_t(line * width + column) : -1;
      }
    }
    for (Index start = 0, area = area_; start < channels_ * area; start += area)
      for (Index i = 0; i < area; ++i) out[start + i] = in[start + std::max(origin[i], 0)] & ~(origin[i] >> 31);
  }

  void sharpen(int32_t ratio, Source in, Target out) const {
    const Index height = height_, width = width_, size = channels_ * area_;
    // One long loop vectorises better than many short ones. The borders, which must not change, are put back after.
    for (Index i = width + 1; i < size - width - 1; ++i) {
      uint16_t total = 4 * in[i] + 6;
      for (Index dy = -1; dy <= 1; ++dy)
        for (Index dx = -1; dx <= 1; ++dx) total += in[i + dy * width + dx];
      out[i] = blend(in[i], total / 13, ratio);
    }
    for (Index line = 0, start = 0; start < size; start += width, line = line + 1 < height ? line + 1 : 0) {
      if (line == 0 || line == height - 1) std::copy_n(in + start, width, out + start);
      out[start] = in[start];
      out[start + width - 1] = in[start + width - 1];
    }
  }

  void stretch(Source in, Target out) const {
    const Index area = area_;
    uint8_t low = 255, high = 0;
    for (Index i = 0; i < area; ++i) low = std::min(low, in[i]), high = std::max(high, in[i]);
    if (low == high) return void(std::copy_n(in, area, out));
    // Rounding the factor up makes this equal to an integer division by the range.
    const int32_t factor = (255 << 16) / (high - low) + 1;
    for (Index i = 0; i < area; ++i) out[i] = (in[i] - low) * factor >> 16;
  }

  void equalize(Source in, Target out) const {
    const Index area = area_;
    int32_t histogram[256] = {};
    for (Index i = 0; i < area; ++i) ++histogram[in[i]];
    int32_t brightest = 255;
    while (histogram[brightest] == 0) --brightest;
    const int32_t step = (area - histogram[brightest]) / 255;
    if (step == 0) return void(std::copy_n(in, area, out));
    int32_t darker[256];
    for (int32_t value = 0, total = step / 2; value < 256; total += histogram[value++]) darker[value] = total;
    uint8_t table[256];
    // Doubles divide these integers exactly, and unlike integers they do so in vectors.
    for (int32_t value = 0; value < 256; ++value) table[value] = std::min(int32_t(darker[value] / double(step)), 255);
    for (Index i = 0; i < area; ++i) out[i] = table[in[i]];
  }

  const Index channels_, height_, width_, area_;
  const std::unique_ptr<int32_t[]> origin_ = scratch<int32_t>(area_);
};

}  // namespace

void auto_augment(Array pictures_array, OptionalArray index, Array programs_array, Array out_array, int threads) {
  const Index rows = programs_array.shape(0), stages = programs_array.shape(1);
  const Gather source(pictures_array, index, rows);
  const auto* pictures = input<uint8_t>(pictures_array, {source.count, source.channels, source.height, source.width});
  const auto* programs = reinterpret_cast<const Instruction*>(input<int32_t>(programs_array, {rows, stages, 7}));
  auto* out = output<uint8_t>(out_array, {rows, source.channels, source.height, source.width});

  parallel_for(rows, stages * source.size, threads, [&](Index begin, Index end) {
    const Editor editor(source);
    const auto spare = scratch<uint8_t>(source.size);
    for (Index row = begin; row < end; ++row) {
      const uint8_t* in = pictures + source.offset(row);
      for (Index stage = 0; stage < stages; ++stage) {
        // Stages alternate between two buffers, so that the last one lands in the output.
        uint8_t* into = (stages - stage) % 2 ? out + row * source.size : spare.get();
        editor.apply(programs[row * stages + stage], in, into);
        in = into;
      }
    }
  });
}

}  // namespace nlcl
