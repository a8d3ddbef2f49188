// The outputs of a loss whose kernel finds each row's slopes too.
#pragma once

#include <numeric>

#include "arrays.h"

namespace nlcl {

class RowLosses {
 public:
  RowLosses(Index rows, Index classes, bool averaged, bool with_slopes, Array losses, Array slopes_array)
      : share(averaged ? 1.f / rows : 1.f),
        slopes(slopes_array, {with_slopes ? rows : 0, classes}),
        rows_(rows),
        mean_(averaged ? output<float>(losses, {}) : nullptr),
        terms_(scratch<float>(averaged ? rows : 0)),
        each_(averaged ? terms_.get() : output<float>(losses, {rows})) {}

  float& operator[](Index row) const { return each_[row]; }

  // After the last row. The sum is taken in order, so that it does not depend on the threads.
  void finish() const {
    if (mean_) *mean_ = std::accumulate(each_, each_ + rows_, 0.0) / rows_;
  }

  const float share;  // Of each row in the result.
  const Reals slopes;

 private:
  const Index rows_;
  float* const mean_;
  const std::unique_ptr<float[]> terms_;
  float* const each_;
};

}  // namespace nlcl
