#include "kernels.h"

namespace nlcl {
namespace {

using Lanes = std::vector<float>;

// These loops do so little that widening into scratch space, as `Reals` does, would double their time.
template <float (*widen)(uint16_t), uint16_t (*narrow)(float)>
struct Short {
  Short(float value) : bits(narrow(value)) {}
  operator float() const { return widen(bits); }
  uint16_t bits;
};

// Calls body(a value of the array's element type).
template <class Body>
void with_element(Array array, Body body) {
  if (array.dtype() == Dtype::bfloat) return body(Short<from_bfloat, to_bfloat>(0));
  if (array.dtype() == Dtype::half) return body(Short<from_half, to_half>(0));
  require(array.dtype() == Dtype::float32, "a tensor has the wrong dtype");
  body(0.f);
}

// Features, channels last, cut into blocks of whole pixels. A value for each channel is repeated to a block's length,
// so that every loop is flat and fills its vectors, however few the channels.
template <class T>
class Blocks {
 public:
  explicit Blocks(Array features)
      : channels(features.shape(3)),
        pixels(features.shape(0) * features.shape(1) * features.shape(2)),
        length_(channels * std::max<Index>(kLength / std::max<Index>(channels, 1), 1)),
        count_(length_ ? parts_of(pixels * channels, length_) : 0),
        features_(features) {}

  T* elements(Array array) const {
    require(array.dtype() == features_.dtype(), "a tensor has the wrong dtype");
    require_shape(array, {features_.shape(0), features_.shape(1), features_.shape(2), channels});
    return static_cast<T*>(array.data());
  }

  template <class Value>
  Lanes repeated(Value of_channel) const {
    Lanes values(length_);
    for (Index c = 0; c < channels; ++c) values[c] = of_channel(c);
    for (Index i = channels; i < length_; ++i) values[i] = values[i - channels];
    return values;
  }

  // Calls visit(an element's index, its lane) for each element.
  template <class Visit>
  void for_each(int threads, Visit visit) const {
    parallel_for(count_, length_, threads, [&](Index begin, Index end) { walk(begin, end, visit); });
  }

  // Each channel's sums of the pairs that terms(index, lane) gives: all the first, and then all the second.
  // They are taken in runs of a fixed length, so they do not depend on the number of threads.
  template <class Terms>
  std::vector<double> sums(int threads, Terms terms) const {
    const Index runs = parts_of(count_, kRun);
    std::vector<float> partial(runs * 2 * channels);
    parallel_for(runs, kRun * length_, threads, [&](Index begin, Index end) {
      for (Index run = begin; run < end; ++run) {
        Lanes lanes(2 * length_);
        walk(run * kRun, std::min((run + 1) * kRun, count_),
             [terms, firsts = &lanes[0], seconds = &lanes[length_]](Index at, Index lane) {
               const auto [first, second] = terms(at, lane);
               firsts[lane] += first;
               seconds[lane] += second;
             });
        for (Index at = 0; at < 2 * length_; at += channels)
          for (Index c = 0; c < channels; ++c) partial[(2 * run + at / length_) * channels + c] += lanes[at + c];
      }
    });
    std::vector<double> totals(2 * channels);
    for (Index run = 0; run < runs; ++run)
      for (Index i = 0; i < 2 * channels; ++i) totals[i] += partial[run * 2 * channels + i];
    return totals;
  }

  const Index channels, pixels;

 private:
  static constexpr Index kLength = 256, kRun = 128;

  template <class Visit>
  void walk(Index begin, Index end, Visit visit) const {
    for (Index first = begin * length_; first < end * length_; first += length_) {
      const Index size = std::min(length_, pixels * channels - first);
#pragma GCC ivdep
      for (Index lane = 0; lane < size; ++lane) visit(first + lane, lane);
    }
  }

  const Index length_, count_;
  Array features_;
};

// Calls body(the flag as a type), so that a loop is compiled without the test.
template <class Body>
void with_flag(bool flag, Body body) {
  flag ? body(std::true_type()) : body(std::false_type());
}

// `value`, or 0 where `signal` is at most `threshold`. A NaN in either place stops nothing.
inline float gated(float value, float signal, float threshold) {
  return select(-uint32_t{signal <= threshold}, 0, value);
}

inline float threshold_of(bool relu) { return relu ? 0 : NAN; }

template <class T>
void measure(const Blocks<T>& blocks, const T* features, float* means, float* variances, int threads) {
  // Measured from the first pixel, so that a large mean does not swamp the variance.
  const Lanes origin = blocks.repeated([&](Index c) { return features[c]; });
  const auto sums = blocks.sums(threads, [features, origin = origin.data()](Index at, Index lane) {
    const float deviation = features[at] - origin[lane];
    return std::pair(deviation, deviation * deviation);
  });
  for (Index c = 0; c < blocks.channels; ++c) {
    const double mean = sums[c] / blocks.pixels;
    means[c] = float(origin[c] + mean);
    variances[c] = float(std::max(sums[blocks.channels + c] / blocks.pixels - mean * mean, 0.));
  }
}

}  // namespace

void batch_norm(Features features_array, OptionalFeatures shortcut_array, Array weight_array, Array bias_array,
                Array running_mean_array, Array running_var_array, OptionalArray real, bool training, float momentum,
                float eps, bool relu, Features out_array, Array statistics, int threads) {
  require(!real, "the cpp backend cannot take a mask of real pictures, since only a GPU pads its batches");
  const Index channels = features_array.shape(3);
  const float *weight = input<float>(weight_array, {channels}), *bias = input<float>(bias_array, {channels});
  float* running_mean = output<float>(running_mean_array, {channels});
  float* running_var = output<float>(running_var_array, {channels});
  float *means = output<float>(statistics, {2, channels}), *variances = means + channels;

  with_element(features_array, [&](auto element) {
    const Blocks<decltype(element)> blocks(features_array);
    const auto *features = blocks.elements(features_array),
               *shortcut = blocks.elements(shortcut_array.value_or(features_array));
    auto* out = blocks.elements(out_array);
    if (training) {
      require(blocks.pixels > 1, "training needs more than one value of each channel");
      measure(blocks, features, means, variances, threads);
      for (Index c = 0; c < channels; ++c) {
        running_mean[c] += momentum * (means[c] - running_mean[c]);
        running_var[c] += momentum * (variances[c] * float(blocks.pixels / (blocks.pixels - 1.)) - running_var[c]);
      }
    } else {
      std::copy_n(running_mean, channels, means);
      std::copy_n(running_var, channels, variances);
    }

    const Lanes gain = blocks.repeated([&](Index c) { return weight[c] / std::sqrt(variances[c] + eps); });
    const Lanes shift = blocks.repeated([&](Index c) { return bias[c] - means[c] * gain[c]; });
    with_flag(shortcut_array.has_value(), [&](auto skips) {
      blocks.for_each(
          threads, [=, gain = gain.data(), shift = shift.data(), threshold = threshold_of(relu)](Index at, Index lane) {
            const float value = features[at] * gain[lane] + shift[lane] + (skips ? float(shortcut[at]) : 0);
            out[at] = gated(value, value, threshold);
          });
    });
  });
}

void batch_norm_backward(Features features_array, OptionalFeatures activated_array, Array weight_array,
                         Array bias_array, Array statistics, OptionalArray, bool training, float eps, bool relu,
                         Features upstream_array, bool for_features, bool for_shortcut, Features to_features,
                         Features to_shortcut, Array to_weight, Array to_bias, int threads) {
  const Index channels = features_array.shape(3);
  const float *weight = input<float>(weight_array, {channels}), *bias = input<float>(bias_array, {channels});
  const float *means = input<float>(statistics, {2, channels}), *variances = means + channels;
  float *of_weight = output<float>(to_weight, {channels}), *of_bias = output<float>(to_bias, {channels});
  const auto scale = [&](Index c) { return 1 / std::sqrt(variances[c] + eps); };

  with_element(features_array, [&](auto element) {
    const Blocks<decltype(element)> blocks(features_array);
    const auto *features = blocks.elements(features_array), *upstream = blocks.elements(upstream_array);
    const Lanes gain = blocks.repeated([&](Index c) { return weight[c] * scale(c); });
    // What the ReLU saw has the sign of its output or, if that was not kept, of the normalised features.
    const auto* signal = blocks.elements(activated_array.value_or(features_array));
    const Lanes slope = blocks.repeated([&](Index c) { return activated_array ? 1 : gain[c]; });
    const Lanes lift = blocks.repeated([&](Index c) { return activated_array ? 0 : bias[c] - means[c] * gain[c]; });
    const auto passed = [=, slope = slope.data(), lift = lift.data(), threshold = threshold_of(relu)](Index at,
                                                                                                      Index lane) {
      return gated(upstream[at], signal[at] * slope[lane] + lift[lane], threshold);
    };

    const Lanes mean = blocks.repeated([&](Index c) { return means[c]; });
    const auto sums = blocks.sums(threads, [=, mean = mean.data()](Index at, Index lane) {
      return std::pair(passed(at, lane), passed(at, lane) * (features[at] - mean[lane]));
    });
    for (Index c = 0; c < channels; ++c) {
      of_bias[c] = float(sums[c]);
      of_weight[c] = float(sums[channels + c] * scale(c));
    }
    if (for_shortcut)
      blocks.for_each(threads,
                      [=, to = blocks.elements(to_shortcut)](Index at, Index lane) { to[at] = passed(at, lane); });
    if (!for_features) return;

    const float share = training ? 1.f / blocks.pixels : 0;  // That each pixel has in the statistics.
    const Lanes tilt = blocks.repeated([&](Index c) { return -share * gain[c] * scale(c) * of_weight[c]; });
    const Lanes shift = blocks.repeated([&](Index c) { return -share * gain[c] * of_bias[c] - tilt[c] * means[c]; });
    blocks.for_each(threads, [=, to = blocks.elements(to_features), gain = gain.data(), tilt = tilt.data(),
                              shift = shift.data()](Index at, Index lane) {
      to[at] = passed(at, lane) * gain[lane] + features[at] * tilt[lane] + shift[lane];
    });
  });
}

}  // namespace nlcl
