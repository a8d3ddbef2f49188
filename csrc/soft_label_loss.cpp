#include "kernels.h"
#include "softmax.h"

namespace nlcl {
namespace {

// Calls visit(row, softmax, targets, the targets' sum) for every row.
template <class Visit>
void for_each_row(Array logits_array, Array targets_array, int threads, Visit visit) {
  const Index rows = logits_array.shape(0), classes = logits_array.shape(1);
  const Reals logits(logits_array, {rows, classes}), targets(targets_array, {rows, classes});

  parallel_for(rows, classes, threads, [&](Index begin, Index end) {
    const auto widened = scratch<float>(classes);
    for_each_softmax(logits, classes, begin, end, [&](Index row, SoftmaxRow softmax) {
      const float* target = targets.read(row * classes, classes, widened.get());
      visit(row, softmax, target, sum(classes, [&](Index k) { return target[k]; }));
    });
  });
}

}  // namespace

void soft_label_loss(Array logits, Array targets, Array losses_array, int threads) {
  const Index classes = logits.shape(1);
  float* losses = output<float>(losses_array, {logits.shape(0)});

  for_each_row(logits, targets, threads, [&](Index row, SoftmaxRow softmax, const float* target, float mass) {
    const float agreement = sum(classes, [&](Index k) {
      const float product = target[k] * softmax.shifted[k];
      return target[k] == 0 ? 0.f : product;
    });
    losses[row] = mass * std::log(softmax.total) - agreement;
  });
}

void soft_label_loss_backward(Array logits, Array targets, Array upstream_array, Array gradient_array, int threads) {
  const Index rows = logits.shape(0), classes = logits.shape(1);
  const Upstream upstream(upstream_array, rows);
  const Reals gradient(gradient_array, {rows, classes});

  for_each_row(logits, targets, threads, [&](Index row, SoftmaxRow softmax, const float* target, float mass) {
    const float weight = upstream[row], scale = mass / softmax.total;
    gradient.write(row * classes, classes, softmax.exps, [&](float* values) {
      for (Index k = 0; k < classes; ++k) values[k] = weight * (scale * softmax.exps[k] - target[k]);
    });
  });
}

}  // namespace nlcl
