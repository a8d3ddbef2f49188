// Cuts a convolution into tiles, and shares them out among threads.
#pragma once

#include <vector>

#include "arrays.h"
#include "parallel.h"

namespace nlcl {

// Where a tile's outputs begin.
struct Corner {
  Index picture, y, x;
};

// The shape of pictures with their channels last, and a margin of padding. An output moves on by `stride` of them.
struct Layout {
  Index pictures, height, width, channels, margin = 0, stride = 1;
};

template <class Real>
struct Maps : Layout {
  Real* values;

  // A function of (y, x) within the tile, which gives that place's channels from `first` on, or else `outside`.
  auto tile(Corner corner, Index first, Real* outside) const {
    const Index top = corner.y * stride - margin, left = corner.x * stride - margin;
    const Index start = ((corner.picture * height + top) * width + left) * channels + first;
    return [=, *this](int y, int x) {
      const bool inside = (uint64_t(top + y) < uint64_t(height)) & (uint64_t(left + x) < uint64_t(width));
      return inside ? values + (start + (y * width + x) * channels) : outside;
    };
  }
};

inline Maps<const float> input_maps(Array array, const Layout& layout) {
  return {layout, input<float>(array, {layout.pictures, layout.height, layout.width, layout.channels})};
}

inline Maps<float> output_maps(Array array, const Layout& layout) {
  return {layout, output<float>(array, {layout.pictures, layout.height, layout.width, layout.channels})};
}

// One thread's tiles, which make up a group of whole pictures, and its panels of channels. So no two overlap.
struct Share {
  Index group, first_tile, end_tile, first_panel, end_panel;
};

class Tiling {
 public:
  // Enough tiles to repay transforming the filters for them, and few enough to stay in cache.
  static constexpr Index kChunk = 48;

  Tiling(const Layout& outputs, Index step, Index panels, int threads)
      : pictures_(outputs.pictures),
        lines_(parts_of(outputs.height, step)),
        columns_(parts_of(outputs.width, step)),
        step_(step),
        panels_(panels),
        threads_(threads) {
    // Every group transforms the filters for itself, so threads share out a few tiles by panels instead.
    groups_ = std::max(pictures_ * lines_ * columns_ / kChunk, parts_of(threads, panels));
    groups_ = std::max<Index>(std::min({groups_, pictures_, Index{threads}}), 1);
    while (threads % groups_) --groups_;
  }

  Index groups() const { return groups_; }

  Corner corner(Index tile) const {
    const Index line = tile / columns_;
    return {line / lines_, line % lines_ * step_, tile % columns_ * step_};
  }

  template <class Body>
  void for_each_share(Body body) const {
    constexpr Index kWorthAThread = 1 << 20;
    const Index splits = std::min(threads_ / groups_, panels_);
    const auto start = [&](Index group) { return pictures_ * group / groups_ * lines_ * columns_; };
    parallel_for(groups_ * splits, kWorthAThread, threads_, [&](Index begin, Index end) {
      for (Index part = begin; part < end; ++part) {
        const Index group = part / splits, split = part % splits;
        body(Share{group, start(group), start(group + 1), panels_ * split / splits, panels_ * (split + 1) / splits});
      }
    });
  }

 private:
  Index pictures_, lines_, columns_, step_, panels_, groups_;
  int threads_;
};

}  // namespace nlcl
