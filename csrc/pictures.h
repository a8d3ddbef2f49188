// What the two augmentation kernels share.
#pragma once

#include "kernels.h"

namespace nlcl {

constexpr Index kMaxChannels = 4, kMaxSide = 4096;

// The shape of a batch of source pictures, and which of them each output row reads.
class Gather {
 public:
  Gather(Array pictures, OptionalArray index, Index rows)
      : count(pictures.shape(0)),
        channels(pictures.shape(1)),
        height(pictures.shape(2)),
        width(pictures.shape(3)),
        area(height * width),
        size(channels * area),
        index_(index ? indices(*index, rows, count) : nullptr) {
    require(size > 0 && channels <= kMaxChannels && std::max(height, width) <= kMaxSide, "unsupported picture size");
    require(count > 0 || rows == 0, "there are no pictures to read");
  }

  Index offset(Index row) const { return size * (index_ ? index_[row] : row % count); }

  const Index count, channels, height, width, area, size;

 private:
  const Index* index_;
};

}  // namespace nlcl
