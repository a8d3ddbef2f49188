#include <cmath>

#include "kernels.h"

namespace nlcl {
namespace {

// Sorts by key, then by index.
Index entry(int32_t key, Index index) { return Index{key} * (Index{1} << 32) + index; }

void pick_smallest(Index* begin, Index* end, Index wanted, Index* picks) {
  const Index found = std::min<Index>(wanted, end - begin);
  std::partial_sort(begin, begin + found, end);
  for (Index i = 0; i < wanted; ++i) picks[i] = i < found ? begin[i] & UINT32_MAX : -1;
}

}  // namespace

void mean_split(Array losses_array, Index lowest, Index highest, std::optional<float> threshold, Array clean_array,
                Array clean_picks_array, Array noisy_picks_array, int) {
  const Index count = losses_array.shape(0);
  require(count <= INT32_MAX, "too many losses");
  const Reals source(losses_array, {count});
  bool* clean = output<bool>(clean_array, {count});
  Index* clean_picks = output<Index>(clean_picks_array, {lowest});
  Index* noisy_picks = output<Index>(noisy_picks_array, {highest});

  vectorised([&] {
    const auto widened = scratch<float>(count);
    const float* losses = source.read(0, count, widened.get());
    const double total = sum(count, [&](Index i) { return double(std::isfinite(losses[i]) ? losses[i] : 0.f); });
    const int32_t finite = sum(count, [&](Index i) { return int32_t{std::isfinite(losses[i])}; });
    const double bound = threshold ? *threshold : total / finite;

    // Clean entries fill from the front and noisy ones from the back. Writing both spares a branch that is a coin toss.
    const auto entries = scratch<Index>(count);
    Index clean_end = 0, noisy_begin = count;
    for (Index i = 0; i < count; ++i) {
      const bool below = losses[i] < bound;
      const int32_t key = sort_key(losses[i]);
      clean[i] = below;
      entries[clean_end] = entries[noisy_begin - 1] = entry(below ? key : -key, i);
      clean_end += below;
      noisy_begin -= !below;
    }
    pick_smallest(entries.get(), entries.get() + clean_end, lowest, clean_picks);
    pick_smallest(entries.get() + clean_end, entries.get() + count, highest, noisy_picks);
  });
}

}  // namespace nlcl
