#include "kernels.h"

namespace nlcl {
namespace {

// All ones if `value` takes the place of `best`. As in PyTorch, NaN wins, and of equal values the first.
inline uint32_t beats(float value, float best) { return -uint32_t{value > best} | -uint32_t{value != value}; }

class Windows {
 public:
  explicit Windows(Array features)
      : pictures(features.shape(0)),
        height(features.shape(1)),
        width(features.shape(2)),
        channels(features.shape(3)),
        line(width * channels),
        pooled_line(width / 2 * channels),
        features_(features, {pictures, height, width, channels}) {}

  Reals like_features(Array array) const { return {array, {pictures, height, width, channels}}; }
  Reals like_pooled(Array array) const { return {array, {pictures, height / 2, width / 2, channels}}; }

  // Calls visit(first line's number, pooled line's number, the two lines, room for three more) for each pair of lines.
  template <class Visit>
  void for_each_pair(int threads, Visit visit) const {
    const Index pairs = height / 2;
    parallel_for(pictures * pairs, 2 * line, threads, [&](Index begin, Index end) {
      const auto room = scratch<float>(5 * line);
      for (Index pair = begin; pair < end; ++pair) {
        const Index first = pair / pairs * height + pair % pairs * 2;
        visit(first, pair, features_.read(first * line, 2 * line, room.get()), room.get() + 2 * line);
      }
    });
  }

  const Index pictures, height, width, channels, line, pooled_line;

 private:
  const Reals features_;
};

void pool(const float* __restrict top, const float* __restrict bottom, Index channels, float* __restrict out) {
  for (Index c = 0; c < channels; ++c) {
    const auto greater = [](float first, float second) { return select(beats(second, first), second, first); };
    out[c] = greater(greater(top[c], top[channels + c]), greater(bottom[c], bottom[channels + c]));
  }
}

void route(const float* __restrict top, const float* __restrict bottom, const float* __restrict upstream,
           Index channels, float* __restrict to_first, float* __restrict to_second, float* __restrict to_third,
           float* __restrict to_fourth) {
  for (Index c = 0; c < channels; ++c) {
    const float first = top[c], second = top[channels + c], third = bottom[c], fourth = bottom[channels + c];
    const uint32_t right_above = beats(second, first), right_below = beats(fourth, third);
    const uint32_t below = beats(select(right_below, fourth, third), select(right_above, second, first));
    to_first[c] = select(~below & ~right_above, upstream[c], 0);
    to_second[c] = select(~below & right_above, upstream[c], 0);
    to_third[c] = select(below & ~right_below, upstream[c], 0);
    to_fourth[c] = select(below & right_below, upstream[c], 0);
  }
}

}  // namespace

void max_pool(Features features, Features pooled_array, int threads) {
  const Windows in(features);
  const Reals pooled = in.like_pooled(pooled_array);
  in.for_each_pair(threads, [&](Index, Index pair, const float* lines, float* room) {
    pooled.write(pair * in.pooled_line, in.pooled_line, room, [&](float* out) {
      for (Index at = 0; at < in.pooled_line; at += in.channels)
        pool(lines + 2 * at, lines + in.line + 2 * at, in.channels, out + at);
    });
  });
}

void max_pool_backward(Features features, Features upstream_array, Features gradient_array, int threads) {
  const Windows in(features);
  const Reals upstream = in.like_pooled(upstream_array), gradient = in.like_features(gradient_array);
  in.for_each_pair(threads, [&](Index first, Index pair, const float* lines, float* room) {
    const float* from = upstream.read(pair * in.pooled_line, in.pooled_line, room + 2 * in.line);
    gradient.write(first * in.line, 2 * in.line, room, [&](float* out) {
      for (Index at = 0; at < in.pooled_line; at += in.channels) {
        float *above = out + 2 * at, *below = above + in.line;
        route(lines + 2 * at, lines + in.line + 2 * at, from + at, in.channels, above, above + in.channels, below,
              below + in.channels);
      }
      // An odd last column or line is in no window.
      for (float* line : {out, out + in.line}) std::fill(line + 2 * in.pooled_line, line + in.line, 0.f);
    });
    if (first % in.height + 3 == in.height)
      gradient.write((first + 2) * in.line, in.line, room, [&](float* out) { std::fill_n(out, in.line, 0.f); });
  });
}

}  // namespace nlcl
