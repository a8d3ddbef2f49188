// The softmax that every row-wise kernel starts from.
#pragma once

#include <cmath>

#include "arrays.h"

namespace nlcl {

struct SoftmaxRow {
  const float* shifted;  // Logits less their maximum.
  float* exps;           // exp(shifted). The visitor may overwrite it.
  float total;           // The sum of exps.
};

// Calls visit(row, SoftmaxRow) for each row in [begin, end).
// Rows go in tiles, so that short ones share full vectors for their exponentials.
template <class Visit>
void for_each_softmax(const Reals& logits, Index classes, Index begin, Index end, Visit visit) {
  constexpr Index kTileElements = 2048;
  const Index tile = std::clamp<Index>(kTileElements / classes, 1, end - begin);
  const auto space = scratch<float>(2 * tile * classes);
  float *shifted = space.get(), *exps = shifted + tile * classes;

  for (Index first = begin; first < end; first += tile) {
    const Index rows = std::min(tile, end - first);
    const float* values = logits.read(first * classes, rows * classes, exps);
    for (Index start = 0; start < rows * classes; start += classes) {
      const float top = maximum(values + start, classes);
      for (Index k = 0; k < classes; ++k) shifted[start + k] = values[start + k] - top;
    }
    for (Index i = 0; i < rows * classes; ++i) exps[i] = exp_nonpositive(shifted[i]);
    for (Index row = 0; row < rows; ++row) {
      float* own = exps + row * classes;
      visit(first + row, SoftmaxRow{shifted + row * classes, own, sum(classes, [&](Index k) { return own[k]; })});
    }
  }
}

}  // namespace nlcl
