// Each kernel takes its op's arguments, then the outputs to fill, then a thread count.
// The references in nlcl_fast/ops define what they compute.
#pragma once

#include <vector>

#include "arrays.h"
#include "parallel.h"

namespace nlcl {

void augment(Array pictures, OptionalArray index, Array plans, OptionalArray mix, Index rows, Index height, Index width,
             const std::vector<float>& scale, const std::vector<float>& shift, bool channels_last, Unused dtype,
             Array out, int threads);
void auto_augment(Array pictures, OptionalArray index, Array programs, Array out, int threads);
void average_soft_labels(Array table, Array index, Array logits, float momentum, Array rows, int threads);
void balanced_evict(Array labels, Array scores, Index capacity, bool ties_by_score, Array keep, Array slots,
                    int threads);
void batch_norm(Features features, OptionalFeatures shortcut, Array weight, Array bias, Array running_mean,
                Array running_var, OptionalArray real, bool training, float momentum, float eps, bool relu,
                Features out, Array statistics, int threads);
void batch_norm_backward(Features features, OptionalFeatures activated, Array weight, Array bias, Array statistics,
                         OptionalArray real, bool training, float eps, bool relu, Features upstream, bool for_features,
                         bool for_shortcut, Features to_features, Features to_shortcut, Array to_weight, Array to_bias,
                         int threads);
void contrast(Array anchors, OptionalArray labels, OptionalArray candidates, OptionalArray keys, float temperature,
              bool with_slopes, Array statistics, Array slopes, Array mean, Array counted, int threads);
void contrast_backward(Array anchors, OptionalArray labels, OptionalArray candidates, float temperature,
                       Array statistics, Array upstream, Array gradient, int threads);
void convolve(Features features, Features weight, Index padding, Index stride, Features out, int threads);
void convolve_backward(Features features, Features weight, Index padding, Index stride, Features upstream,
                       bool for_features, bool for_weight, Features to_features, Features to_weight, int threads);
void masked_mse(Array logits, Array labels, Array seen, Array losses, int threads);
void max_pool(Features features, Features pooled, int threads);
void max_pool_backward(Features features, Features upstream, Features gradient, int threads);
void mean_split(Array losses, Index lowest, Index highest, std::optional<float> threshold, Array clean,
                Array clean_picks, Array noisy_picks, int threads);
void queue_push(Array queue, Array queue_labels, Array pushed, Array features, Array labels, int threads);
void scale_rows(Array slopes, Array weights, int threads);
void sift_loss(Array logits, Array labels, Array prior, Array noise, OptionalArray alike, OptionalArray alike_weights,
               float flatten, bool averaged, bool with_slopes, Array losses, Array slopes, int threads);
void soft_label_loss(Array logits, Array targets, bool averaged, bool with_slopes, Array losses, Array slopes,
                     int threads);
void tta_loss(Array logits, Array labels, Array losses, int threads);
void update_prototypes(Array prototypes, Array features, Array labels, Array gate, float momentum, int threads);

}  // namespace nlcl
