#include "kernels.h"
#include "softmax.h"

namespace nlcl {

void average_soft_labels(Array table_array, Array index_array, Array logits_array, float momentum, Array rows_array,
                         int threads) {
  const Index samples = table_array.shape(0), rows = logits_array.shape(0), classes = logits_array.shape(1);
  const Reals logits(logits_array, {rows, classes});
  const Index* index = indices(index_array, rows, samples, true);
  float *table = output<float>(table_array, {samples, classes}), *out = output<float>(rows_array, {rows, classes});

  parallel_for(rows, classes, threads, [&](Index begin, Index end) {
    for_each_softmax(logits, classes, begin, end, [&](Index row, SoftmaxRow softmax) {
      float* copy = out + row * classes;
      if (index[row] == kPadding) return void(std::fill_n(copy, classes, 0.f));
      float* label = table + index[row] * classes;
      const float scale = 1 / softmax.total;
      for (Index k = 0; k < classes; ++k) copy[k] = label[k] += (1 - momentum) * (softmax.exps[k] * scale - label[k]);
    });
  });
}

}  // namespace nlcl
