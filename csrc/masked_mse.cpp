#include "kernels.h"
#include "softmax.h"

namespace nlcl {

void masked_mse(Array logits_array, Array labels_array, Array seen_array, Array losses_array, int threads) {
  const Index rows = logits_array.shape(0), classes = logits_array.shape(1);
  const Reals logits(logits_array, {rows, classes});
  const Index* labels = indices(labels_array, rows, classes);
  const auto* seen = reinterpret_cast<const uint8_t*>(input<bool>(seen_array, {classes}));
  float* losses = output<float>(losses_array, {rows});

  parallel_for(rows, classes, threads, [&](Index begin, Index end) {
    const std::vector<float> mask(seen, seen + classes);
    for_each_softmax(logits, classes, begin, end, [&](Index row, SoftmaxRow softmax) {
      const Index label = labels[row];
      const float own_error = softmax.total - mask[label] * softmax.exps[label];
      softmax.exps[label] = 0;
      const float others = sum(classes, [&](Index k) { return mask[k] * softmax.exps[k] * softmax.exps[k]; });
      losses[row] = 0.5f * (own_error * own_error + others) / (softmax.total * softmax.total);
    });
  });
}

}  // namespace nlcl
