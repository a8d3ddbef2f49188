#include "kernels.h"

namespace nlcl {

void scale_rows(Array slopes_array, Array weights_array, int threads) {
  require(!slopes_array.copied(), "an output is not contiguous");
  const Index rows = slopes_array.shape(0), classes = slopes_array.shape(1), stride = weights_array.rank();
  const Reals slopes(slopes_array, {rows, classes});
  const float* weights = stride ? input<float>(weights_array, {rows}) : input<float>(weights_array, {});
  if (std::all_of(weights, weights + (stride ? rows : 1), [](float weight) { return weight == 1; })) return;

  parallel_for(rows, classes, threads, [&](Index begin, Index end) {
    const auto widened = scratch<float>(classes);
    for (Index row = begin; row < end; ++row) {
      const float weight = weights[row * stride];
      slopes.read(row * classes, classes, widened.get());
      slopes.write(row * classes, classes, widened.get(), [&](float* values) {
        for (Index k = 0; k < classes; ++k) values[k] *= weight;
      });
    }
  });
}

}  // namespace nlcl
