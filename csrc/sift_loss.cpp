// With probabilities p and noise matrix B, the loss is log(prior . p) - log((B p)[label]), plus flattening.
#include "kernels.h"
#include "row_loss.h"
#include "softmax.h"

namespace nlcl {
namespace {

constexpr float kEpsilon = 1e-8f;

// Uniform over the classes, and zero for spare outputs.
std::vector<float> even_shares(const float* prior, Index classes) {
  std::vector<float> shares(classes);
  const float present = sum(classes, [&](Index k) { return float(prior[k] > 0); });
  for (Index k = 0; k < classes; ++k) shares[k] = float(prior[k] > 0) / present;
  return shares;
}

float mean_logit(const float* even, const float* shifted, Index classes) {
  return sum(classes, [&](Index k) {
    const float term = even[k] * shifted[k];
    return even[k] == 0 ? 0.f : term;
  });
}

}  // namespace

void sift_loss(Array logits_array, Array labels_array, Array prior_array, Array noise, OptionalArray alike_array,
               OptionalArray alike_weights_array, float flatten, bool averaged, bool with_slopes, Array losses_array,
               Array slopes, int threads) {
  const Index rows = logits_array.shape(0), classes = logits_array.shape(1);
  const Reals logits(logits_array, {rows, classes});
  const Index* labels = indices(labels_array, rows, classes);
  const Index* alikes = alike_array ? indices(*alike_array, rows, classes) : labels;
  const float* alike_weights = alike_weights_array ? input<float>(*alike_weights_array, {rows}) : nullptr;
  const float *prior = input<float>(prior_array, {classes}), *diagonal = input<float>(noise, {4, classes});
  const float *left = diagonal + classes, *right = left + classes, *base = right + classes;
  const std::vector<float> even = even_shares(prior, classes);
  const RowLosses losses(rows, classes, averaged, with_slopes, losses_array, slopes);

  parallel_for(rows, classes, threads, [&](Index begin, Index end) {
    for_each_softmax(logits, classes, begin, end, [&](Index row, SoftmaxRow softmax) {
      const Index label = labels[row], alike = alikes[row];
      const float *exps = softmax.exps, per_total = 1 / softmax.total;
      const float through_label = diagonal[label] * exps[label] * per_total;
      const float through_alike = alike_weights ? alike_weights[row] * exps[alike] * per_total : 0;
      const float shared = sum(classes, [&](Index k) { return exps[k] * right[k]; }) * per_total;
      const float given = through_label + through_alike + left[label] * shared + base[label] + kEpsilon;
      const float any_label = sum(classes, [&](Index k) { return exps[k] * prior[k]; }) * per_total + kEpsilon;
      losses[row] = std::log(any_label / given);
      if (flatten != 0)
        losses[row] += flatten * (std::log(softmax.total) - mean_logit(even.data(), softmax.shifted, classes));
      if (!with_slopes) return;

      const float per_any = losses.share / any_label, per_given = losses.share / given;
      const float per_right = left[label] * per_given, uniform = losses.share * flatten;
      const float constant = uniform + kEpsilon * per_any - (base[label] + kEpsilon) * per_given;
      losses.slopes.write(row * classes, classes, softmax.exps, [&](float* values) {
        for (Index k = 0; k < classes; ++k)
          values[k] = exps[k] * per_total * (per_any * prior[k] - per_right * right[k] + constant) - uniform * even[k];
        values[label] -= through_label * per_given;
        values[alike] -= through_alike * per_given;
      });
    });
  });
  losses.finish();
}

}  // namespace nlcl
