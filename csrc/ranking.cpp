#include "ranking.h"

namespace nlcl {

Index Ranking::key_of(Index label, float score) const {
  const Index group = balanced_ ? label : 0;
  return score == score ? group : ~group;
}

Ranking::Turn Ranking::turn_of(Index key, Group& group) const {
  if (key < 0) return {true, 0, 0, -~key};
  return {false, group.size(), ties_by_score_ ? score_key(group.with_worst().top()) : 0, -key};
}

template <class Change>
void Ranking::change(Index key, Change apply) {
  Group& group = groups_[key];
  if (group.size()) turns_.erase(turn_of(key, group));
  apply(group);
  if (group.size()) turns_.insert(turn_of(key, group));
  if (!group.size()) groups_.erase(key);
}

Ranking::Ranking(Array labels_array, Array scores_array, bool balanced, bool ties_by_score)
    : capacity_(labels_array.shape(0)), balanced_(balanced), ties_by_score_(ties_by_score) {
  const Index* labels = input<Index>(labels_array, {capacity_});
  const float* scores = input<float>(scores_array, {capacity_});
  for (Index slot = 0; slot < capacity_; ++slot) {
    if (labels[slot] < 0) {
      vacant_.push(slot);
    } else {
      groups_[key_of(labels[slot], scores[slot])].stored.push(entry(scores[slot], slot));
    }
  }
  for (auto& [key, group] : groups_) turns_.insert(turn_of(key, group));
}

bool Ranking::admit(Array labels_array, Array scores_array, Array slots_array) {
  const Index count = labels_array.shape(0);
  require(capacity_ + count <= INT32_MAX, "the sample count is out of range");
  const Index* labels = input<Index>(labels_array, {count});
  const float* scores = input<float>(scores_array, {count});
  Index* slots = output<Index>(slots_array, {count});

  std::vector<bool> stays(count);
  Index excess = -Index(vacant_.size());
  for (Index i = 0; i < count; ++i) {
    if (labels[i] < 0) continue;
    change(key_of(labels[i], scores[i]), [&](Group& group) { group.arriving.push(entry(scores[i], capacity_ + i)); });
    stays[i] = true, ++excess;
  }
  for (; excess > 0; --excess) {
    const Turn last = *turns_.rbegin();
    const Index label = -std::get<3>(last);
    change(std::get<0>(last) ? ~label : label, [&](Group& group) {
      Heap& heap = group.with_worst();
      const Index evicted = index_of(heap.top());
      heap.pop();
      evicted < capacity_ ? vacant_.push(evicted) : void(stays[evicted - capacity_] = false);
    });
  }
  // Moving an arrival into its slot changes neither its group's size nor its worst score.
  for (Index i = 0; i < count; ++i) {
    slots[i] = stays[i] ? vacant_.top() : capacity_ + i;
    if (!stays[i]) continue;
    vacant_.pop();
    Group& group = groups_[key_of(labels[i], scores[i])];
    group.arriving.pop();
    group.stored.push(entry(scores[i], slots[i]));
  }
  return std::find(stays.begin(), stays.end(), true) != stays.end();
}

}  // namespace nlcl
