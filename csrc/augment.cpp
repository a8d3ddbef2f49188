#include <cmath>

#include "pictures.h"

namespace nlcl {
namespace {

struct Plan {
  float xx, xy, x0, yx, yy, y0, brightness, contrast, saturation;
};

struct Mix {
  float partner, weight, left, top, right, bottom;
};

// One pixel's channels, so that a bilinear tap is one load rather than a gather for each channel.
typedef float Pixel __attribute__((vector_size(kMaxChannels * sizeof(float))));

// Maps a coordinate in [-1, 1] to pixels, folding whatever lies outside back in. NaN gives 0.
inline float reflect(float coordinate, float side) {
  const float turns = std::fabs(coordinate + 1) * 0.25f, bounded = turns < 1e6f ? turns : 0.f;
  const float folded = 1 - std::fabs(1 - 2 * (bounded - float(int32_t(bounded))));
  return std::min(std::max(folded * side - 0.5f, 0.f), side - 1);
}

// Draws one source picture under one plan. Results are planar, in the source's units.
template <Index kChannels>
class Renderer {
 public:
  Renderer(const Reals& pictures, const Gather& source, Index height, Index width)
      : pictures_(pictures), source_(source), height_(height), width_(width), area_(height * width) {
    // A tap past the last pixel has no weight, but must be finite.
    std::fill_n(packed_.get() + source.area, source.width + 1, Pixel{});
  }

  void render(Index row, const Plan& plan, float* out) {
    const float* picture = pictures_.read(source_.offset(row), source_.size, widened_.get());
    const bool still = plan.xx == 1 && plan.xy == 0 && plan.x0 == 0 && plan.yx == 0 && plan.yy == 1 && plan.y0 == 0;
    if (still && height_ == source_.height && width_ == source_.width) {
      std::copy_n(picture, source_.size, out);
    } else {
      warp(picture, plan, out);
    }
    if (plan.brightness != 1 || plan.contrast != 1 || plan.saturation != 1) recolour(picture, plan, out);
  }

 private:
  static float grey(const float* picture, Index area, Index i) {
    if constexpr (kChannels == 3)
      return 0.2989f * picture[i] + 0.587f * picture[area + i] + 0.114f * picture[2 * area + i];
    return sum(kChannels, [&](Index c) { return picture[c * area + i]; }) / kChannels;
  }

  void locate(const Plan plan, int32_t* __restrict corner, float* __restrict across, float* __restrict down) const {
    const int32_t height = height_, width = width_, stride = source_.width;
    const float source_width = source_.width, source_height = source_.height, step = 2.f / float(width);
    for (int32_t y = 0; y < height; ++y) {
      const float v = float(2 * y + 1) / float(height) - 1;
      for (int32_t x = 0; x < width; ++x) {
        const float u = (float(x) + 0.5f) * step - 1;
        const float column = reflect(plan.xx * u + plan.xy * v + plan.x0, source_width);
        const float line = reflect(plan.yx * u + plan.yy * v + plan.y0, source_height);
        corner[y * width + x] = int32_t(line) * stride + int32_t(column);
        across[y * width + x] = column - float(int32_t(column));
        down[y * width + x] = line - float(int32_t(line));
      }
    }
  }

  void warp(const float* __restrict picture, const Plan& plan, float* __restrict out) {
    const Index area = area_, source_area = source_.area, stride = source_.width;
    float* __restrict packed = reinterpret_cast<float*>(packed_.get());
    for (Index i = 0; i < source_area; ++i)
      for (Index c = 0; c < kMaxChannels; ++c)
        packed[kMaxChannels * i + c] = c < kChannels ? picture[c * source_area + i] : 0;

    locate(plan, corner_.get(), across_.get(), down_.get());
    const int32_t* corner = corner_.get();
    const float *across = across_.get(), *down = down_.get();
    const Pixel* pixels = packed_.get();
    Pixel* warped = warped_.get();
    for (Index i = 0; i < area; ++i) {
      const Pixel *upper = pixels + corner[i], *lower = upper + stride;
      const Pixel top = upper[0] + across[i] * (upper[1] - upper[0]);
      const Pixel bottom = lower[0] + across[i] * (lower[1] - lower[0]);
      warped[i] = top + down[i] * (bottom - top);
    }

    const float* __restrict interleaved = reinterpret_cast<const float*>(warped);
    for (Index i = 0; i < area; ++i)
      for (Index c = 0; c < kChannels; ++c) out[c * area + i] = interleaved[kMaxChannels * i + c];
  }

  void recolour(const float* picture, const Plan plan, float* out) const {
    const Index area = area_, source_area = source_.area;
    const float mean = sum(source_area, [&](Index i) { return grey(picture, source_area, i); }) / float(source_area);
    const float gain = plan.brightness * plan.contrast, offset = (plan.brightness - gain) * mean;
    const float low = pictures_.holds_bytes() ? 0 : -INFINITY, high = pictures_.holds_bytes() ? 255 : INFINITY;
    for (Index i = 0; i < area; ++i) {
      const float tone = grey(out, area, i);
      for (Index c = 0; c < kChannels; ++c) {
        const float value = gain * (tone + plan.saturation * (out[c * area + i] - tone)) + offset;
        out[c * area + i] = std::min(std::max(value, low), high);
      }
    }
  }

  const Reals& pictures_;
  const Gather& source_;
  const Index height_, width_, area_;
  const std::unique_ptr<float[]> widened_ = scratch<float>(source_.size);
  const std::unique_ptr<Pixel[]> packed_ = scratch<Pixel>(source_.area + source_.width + 1);
  const std::unique_ptr<Pixel[]> warped_ = scratch<Pixel>(area_);
  const std::unique_ptr<int32_t[]> corner_ = scratch<int32_t>(area_);
  const std::unique_ptr<float[]> across_ = scratch<float>(area_), down_ = scratch<float>(area_);
};

void blend_box(const Mix mix, Index channels, int32_t height, int32_t width, const float* partner, float* own) {
  for (Index line = 0; line < channels * height; ++line, own += width, partner += width) {
    const float y = float(line % height);
    if (!(mix.top <= y && y < mix.bottom)) continue;
    for (int32_t x = 0; x < width; ++x) {
      const float blended = own[x] + mix.weight * (partner[x] - own[x]);
      own[x] = (mix.left <= float(x)) & (float(x) < mix.right) ? blended : own[x];
    }
  }
}

template <Index kChannels, bool kChannelsLast>
void normalise(const float* __restrict planar, Index area, const float* __restrict scale, const float* __restrict shift,
               float* __restrict out) {
  for (Index i = 0; i < area; ++i)
    for (Index c = 0; c < kChannels; ++c)
      out[kChannelsLast ? i * kChannels + c : c * area + i] = planar[c * area + i] * scale[c] + shift[c];
}

// Calls body with the channel count as a compile-time constant.
template <Index kChannels = kMaxChannels, class Body>
void with_channels(Index channels, Body body) {
  if (channels == kChannels) return body(std::integral_constant<Index, kChannels>());
  if constexpr (kChannels > 1) with_channels<kChannels - 1>(channels, body);
}

}  // namespace

void augment(Array pictures_array, OptionalArray index, Array plans_array, OptionalArray mix_array, Index rows,
             Index height, Index width, const std::vector<float>& scale, const std::vector<float>& shift,
             bool channels_last, Unused, Array out_array, int threads) {
  const Gather source(pictures_array, index, rows);
  const Index channels = source.channels, area = height * width, size = channels * area;
  const Index plan_count = plans_array.shape(0);
  const Reals pictures(pictures_array, {source.count, channels, source.height, source.width});
  const Reals out = channels_last ? Reals(out_array, {rows, height, width, channels})
                                  : Reals(out_array, {rows, channels, height, width});
  const auto* plans = reinterpret_cast<const Plan*>(input<float>(plans_array, {plan_count, 9}));
  const auto* mixes = mix_array ? reinterpret_cast<const Mix*>(input<float>(*mix_array, {rows, 6})) : nullptr;
  require(rows == 0 || (plan_count > 0 && rows % plan_count == 0), "the plans do not divide the rows");
  require(Index(scale.size()) == channels && Index(shift.size()) == channels, "each channel needs a scale and a shift");
  for (Index row = 0; mixes && row < rows; ++row)
    require(0 <= mixes[row].partner && mixes[row].partner < rows, "a partner is out of range");

  with_channels(channels, [&](auto constant) {
    constexpr Index kChannels = decltype(constant)::value;
    parallel_for(rows, size, threads, [&](Index begin, Index end) {
      Renderer<kChannels> renderer(pictures, source, height, width);
      const auto render = [&](Index row, float* into) { renderer.render(row, plans[row / (rows / plan_count)], into); };
      const auto own = scratch<float>(size), other = scratch<float>(size);
      for (Index row = begin; row < end; ++row) {
        render(row, own.get());
        if (mixes && mixes[row].weight != 0) {
          render(Index(mixes[row].partner), other.get());
          blend_box(mixes[row], kChannels, height, width, other.get(), own.get());
        }
        out.write(row * size, size, other.get(), [&](float* values) {
          if (channels_last) return normalise<kChannels, true>(own.get(), area, scale.data(), shift.data(), values);
          normalise<kChannels, false>(own.get(), area, scale.data(), shift.data(), values);
        });
      }
    });
  });
}

}  // namespace nlcl
