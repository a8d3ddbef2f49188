#include "kernels.h"
#include "softmax.h"

namespace nlcl {

void tta_loss(Array logits_array, Array labels_array, Array losses_array, int threads) {
  const Index views = logits_array.shape(0), rows = logits_array.shape(1), classes = logits_array.shape(2);
  const Reals logits(logits_array, {views, rows, classes});
  const Index* labels = indices(labels_array, rows, classes);
  float* losses = output<float>(losses_array, {rows});

  parallel_for(rows, views * classes, threads, [&](Index begin, Index end) {
    std::fill(losses + begin, losses + end, 0.f);
    for (Index first = 0; first < views * rows; first += rows) {
      for_each_softmax(logits, classes, first + begin, first + end, [&](Index at, SoftmaxRow softmax) {
        const Index row = at - first;
        losses[row] += (std::log(softmax.total) - softmax.shifted[labels[row]]) / float(views);
      });
    }
  });
}

}  // namespace nlcl
