// The order in which samples are evicted from their class.
#pragma once

#include "numeric.h"

namespace nlcl {

// A sample, packed so that a greater one is evicted sooner: by higher score, then by lower index.
using Entry = int64_t;

inline Entry entry(float score, Index index) {
  return Entry{sort_key(score)} * (Entry{1} << 32) + (UINT32_MAX - index);
}
inline Index index_of(Entry packed) { return UINT32_MAX - (packed & UINT32_MAX); }
inline Entry score_key(Entry packed) { return packed >> 32; }

}  // namespace nlcl
