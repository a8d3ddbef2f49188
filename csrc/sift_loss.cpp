#include "kernels.h"
#include "softmax.h"

namespace nlcl {
namespace {

constexpr float kEpsilon = 1e-8f;

// With probabilities p and noise matrix B, the loss is log(all) - log(given), plus flattening.
struct Chances {
  Index label, alike;
  float through_alike;  // The look-alike's part of `given`.
  float given;          // (B p)[label]
  float all;            // prior . p
};

class Problem {
 public:
  Problem(Array logits, Array labels, Array prior_array, Array noise, OptionalArray alike, OptionalArray alike_weights)
      : rows(logits.shape(0)),
        classes(logits.shape(1)),
        prior(input<float>(prior_array, {classes})),
        diagonal(input<float>(noise, {4, classes})),
        left(diagonal + classes),
        right(left + classes),
        base(right + classes),
        even(classes),
        logits_(logits, {rows, classes}),
        labels_(indices(labels, rows, classes)),
        alike_(alike ? indices(*alike, rows, classes) : labels_),
        alike_weights_(alike_weights ? input<float>(*alike_weights, {rows}) : nullptr) {
    const float present = sum(classes, [&](Index k) { return float(prior[k] > 0); });
    for (Index k = 0; k < classes; ++k) even[k] = float(prior[k] > 0) / present;
  }

  // Calls visit(row, softmax, chances) for every row.
  template <class Visit>
  void for_each_row(int threads, Visit visit) const {
    parallel_for(rows, classes, threads, [&](Index begin, Index end) {
      for_each_softmax(logits_, classes, begin, end, [&](Index row, SoftmaxRow softmax) {
        const Index label = labels_[row], alike = alike_[row];
        const float* exps = softmax.exps;
        const float shared = sum(classes, [&](Index k) { return exps[k] * right[k]; });
        const float given = (diagonal[label] * exps[label] + left[label] * shared) / softmax.total + base[label];
        const float all = sum(classes, [&](Index k) { return exps[k] * prior[k]; }) / softmax.total;
        const float through_alike = alike_weights_ ? alike_weights_[row] * exps[alike] / softmax.total : 0;
        visit(row, softmax, Chances{label, alike, through_alike, given + through_alike + kEpsilon, all + kEpsilon});
      });
    });
  }

  const Index rows, classes;
  const float *prior, *diagonal, *left, *right, *base;
  std::vector<float> even;  // Uniform over the classes, and zero for spare outputs.

 private:
  const Reals logits_;
  const Index *labels_, *alike_;
  const float* alike_weights_;
};

}  // namespace

void sift_loss(Array logits, Array labels, Array prior, Array noise, OptionalArray alike, OptionalArray alike_weights,
               float flatten, Array losses_array, int threads) {
  const Problem problem(logits, labels, prior, noise, alike, alike_weights);
  const Index classes = problem.classes;
  float* losses = output<float>(losses_array, {problem.rows});

  problem.for_each_row(threads, [&](Index row, SoftmaxRow softmax, Chances chances) {
    losses[row] = std::log(chances.all / chances.given);
    if (flatten == 0) return;
    const float mean_logit = sum(classes, [&](Index k) {
      const float share = problem.even[k], term = share * softmax.shifted[k];
      return share == 0 ? 0.f : term;
    });
    losses[row] += flatten * (std::log(softmax.total) - mean_logit);
  });
}

void sift_loss_backward(Array logits, Array labels, Array prior, Array noise, OptionalArray alike,
                        OptionalArray alike_weights, float flatten, Array upstream_array, Array gradient_array,
                        int threads) {
  const Problem problem(logits, labels, prior, noise, alike, alike_weights);
  const Index classes = problem.classes;
  const Upstream upstream(upstream_array, problem.rows);
  const Reals gradient(gradient_array, {problem.rows, classes});

  problem.for_each_row(threads, [&](Index row, SoftmaxRow softmax, Chances chances) {
    const Index label = chances.label;
    const float weight = upstream[row] / softmax.total, uniform = upstream[row] * flatten;
    const float per_prior = 1 / chances.all, per_right = problem.left[label] / chances.given;
    const float constant = flatten + kEpsilon * per_prior - (problem.base[label] + kEpsilon) / chances.given;
    const float *exps = softmax.exps, own = weight * exps[label] * problem.diagonal[label] / chances.given;
    gradient.write(row * classes, classes, softmax.exps, [&](float* values) {
      for (Index k = 0; k < classes; ++k)
        values[k] = weight * exps[k] * (per_prior * problem.prior[k] - per_right * problem.right[k] + constant) -
                    uniform * problem.even[k];
      values[label] -= own;
      values[chances.alike] -= upstream[row] * chances.through_alike / chances.given;
    });
  });
}

}  // namespace nlcl
