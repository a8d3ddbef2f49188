// `balanced_evict`'s rule, one sample at a time, over heaps that last from one batch to the next.
#pragma once

#include <queue>
#include <set>
#include <tuple>
#include <unordered_map>

#include "eviction.h"
#include "kernels.h"

namespace nlcl {

class Ranking {
 public:
  // Of a memory's slots. Without `balanced`, all its samples are one class.
  Ranking(Array labels, Array scores, bool balanced, bool ties_by_score);

  // Fills `slots` as `balanced_evict` does, and takes the arrivals to be there from now on.
  // Returns whether any of them stays.
  bool admit(Array labels, Array scores, Array slots);

 private:
  using Heap = std::priority_queue<Entry>;

  struct Group {
    Heap stored, arriving;
    Index size() const { return Index(stored.size() + arriving.size()); }
    Heap& with_worst() {
      return arriving.empty() || (!stored.empty() && stored.top() > arriving.top()) ? stored : arriving;
    }
  };

  // A class's samples that have no score are a group of their own, whose key is the label's complement.
  Index key_of(Index label, float score) const;
  // Whether it is unscored, its size, its worst score if that breaks ties, and minus its label. The greatest loses
  // next.
  using Turn = std::tuple<bool, Index, Entry, Index>;
  Turn turn_of(Index key, Group& group) const;
  template <class Change>
  void change(Index key, Change apply);

  const Index capacity_;
  const bool balanced_, ties_by_score_;
  std::unordered_map<Index, Group> groups_;
  std::set<Turn> turns_;
  std::priority_queue<Index, std::vector<Index>, std::greater<>> vacant_;
};

}  // namespace nlcl
