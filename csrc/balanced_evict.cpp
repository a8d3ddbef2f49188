// Evicting one sample at a time lowers the largest classes to a common level. This finds that level directly,
// trims each class to it, and gives the slots that remain to the classes that would have been trimmed last.
#include <tuple>

#include "eviction.h"
#include "kernels.h"

namespace nlcl {
namespace {

// Gives labels, which may be any size, consecutive ids, and counts them.
class ClassCounts {
 public:
  explicit ClassCounts(Index samples) {
    while ((Index{1} << bits_) < 2 * samples) ++bits_;
    table_.assign(Index{1} << bits_, -1);
  }

  int32_t add(Index label) {
    size_t at = uint64_t(label) * 0x9e3779b97f4a7c15 >> (64 - bits_);
    while (table_[at] >= 0 && labels_[table_[at]] != label) at = (at + 1) & (table_.size() - 1);
    if (table_[at] < 0) {
      table_[at] = int32_t(labels_.size());
      labels_.push_back(label);
      sizes.push_back(0);
    }
    ++sizes[table_[at]];
    return table_[at];
  }

  std::vector<int32_t> sizes;

 private:
  int bits_ = 1;
  std::vector<int32_t> table_;
  std::vector<Index> labels_;
};

int32_t held_at(const std::vector<int32_t>& sizes, int32_t level) {
  return sum(sizes.size(), [&](Index id) { return std::min(sizes[id], level); });
}

// The most samples that every class may keep without overflowing the capacity.
int32_t common_level(const std::vector<int32_t>& sizes, Index capacity, int32_t most) {
  int32_t low = 0, high = most;
  while (low < high) {
    const int32_t middle = high - (high - low) / 2;
    if (held_at(sizes, middle) <= capacity) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return low;
}

// Moves the entries that go to the front, and returns the best of them.
Entry select_evicted(Entry* begin, Entry* end, Index evicted) {
  // A batch costs each class a sample or two, for which a vector scan beats a partition.
  if (evicted > 8) {
    std::nth_element(begin, begin + evicted - 1, end, std::greater<>());
    return begin[evicted - 1];
  }
  for (Entry* next = begin; next < begin + evicted; ++next) {
    Entry worst = *next;
    for (const Entry* other = next; other < end; ++other) worst = std::max(worst, *other);
    std::iter_swap(next, std::find(next, end, worst));
  }
  return begin[evicted - 1];
}

void mark_kept(const Index* labels, const float* scores, Index count, Index capacity, bool ties_by_score, bool* keep) {
  ClassCounts classes(count);
  const auto ids = scratch<int32_t>(count);
  std::vector<Entry> unscored;
  for (Index i = 0; i < count; ++i) {
    keep[i] = labels[i] >= 0 && scores[i] == scores[i];
    if (keep[i]) {
      ids[i] = classes.add(labels[i]);
    } else if (labels[i] >= 0) {
      unscored.push_back(entry(scores[i], i));
    }
  }
  const auto& sizes = classes.sizes;
  const int32_t level = common_level(sizes, capacity, int32_t(std::min(count, capacity)));

  std::vector<Index> ends(sizes.size());
  for (size_t id = 1; id < sizes.size(); ++id) ends[id] = ends[id - 1] + sizes[id - 1];
  const auto grouped = scratch<Entry>(count);
  for (Index i = 0; i < count; ++i)
    if (keep[i]) grouped[ends[ids[i]]++] = entry(scores[i], i);

  std::vector<Entry> borderline;
  for (size_t id = 0; id < sizes.size(); ++id) {
    if (sizes[id] <= level) continue;
    Entry *end = grouped.get() + ends[id], *begin = end - sizes[id];
    borderline.push_back(select_evicted(begin, end, sizes[id] - level));
    std::for_each(begin, end - level, [&](Entry packed) { keep[index_of(packed)] = false; });
  }

  // A sample without a score stays only if there is room for all the others.
  auto& waiting = borderline.empty() ? unscored : borderline;
  const Index room = std::min<Index>(capacity - held_at(sizes, level), waiting.size());
  const auto order = [&](Entry packed) {
    return std::tuple(ties_by_score ? score_key(packed) : 0, -labels[index_of(packed)], -index_of(packed));
  };
  std::nth_element(waiting.begin(), waiting.begin() + room, waiting.end(),
                   [&](Entry a, Entry b) { return order(a) < order(b); });
  for (Index i = 0; i < room; ++i) keep[index_of(waiting[i])] = true;
}

}  // namespace

void balanced_evict(Array labels_array, Array scores_array, Index capacity, bool ties_by_score, Array keep_array,
                    Array slots_array, int) {
  const Index count = labels_array.shape(0);
  require(count <= INT32_MAX && capacity >= 0, "the sample count or the capacity is out of range");
  const Index* labels = input<Index>(labels_array, {count});
  const Reals scores(scores_array, {count});
  bool* keep = output<bool>(keep_array, {count});
  Index* slots = output<Index>(slots_array, {std::max<Index>(count - capacity, 0)});

  vectorised([&] {
    const auto widened = scratch<float>(count);
    mark_kept(labels, scores.read(0, count, widened.get()), count, capacity, ties_by_score, keep);
    Index vacant = 0;
    for (Index i = capacity; i < count; ++i) {
      if (keep[i]) vacant = std::find(keep + vacant, keep + capacity, false) - keep;
      slots[i - capacity] = keep[i] ? vacant++ : i;
    }
  });
}

}  // namespace nlcl
