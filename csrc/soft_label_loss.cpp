#include "kernels.h"
#include "row_loss.h"
#include "softmax.h"

namespace nlcl {

void soft_label_loss(Array logits_array, Array targets_array, bool averaged, bool with_slopes, Array losses_array,
                     Array slopes, int threads) {
  const Index rows = logits_array.shape(0), classes = logits_array.shape(1);
  const Reals logits(logits_array, {rows, classes}), targets(targets_array, {rows, classes});
  const RowLosses losses(rows, classes, averaged, with_slopes, losses_array, slopes);

  parallel_for(rows, classes, threads, [&](Index begin, Index end) {
    const auto widened = scratch<float>(classes);
    for_each_softmax(logits, classes, begin, end, [&](Index row, SoftmaxRow softmax) {
      const float* target = targets.read(row * classes, classes, widened.get());
      const float mass = sum(classes, [&](Index k) { return target[k]; });
      const float agreement = sum(classes, [&](Index k) {
        const float product = target[k] * softmax.shifted[k];
        return target[k] == 0 ? 0.f : product;
      });
      losses[row] = mass * std::log(softmax.total) - agreement;
      if (!with_slopes) return;
      const float share = losses.share, scale = mass / softmax.total;
      losses.slopes.write(row * classes, classes, softmax.exps, [&](float* values) {
        for (Index k = 0; k < classes; ++k) values[k] = share * (scale * softmax.exps[k] - target[k]);
      });
    });
  });
  losses.finish();
}

}  // namespace nlcl
