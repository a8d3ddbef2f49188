// Matrix products against a panel: a few columns, which stay in vector registers.
#pragma once

#include "parallel.h"

namespace nlcl {

template <Index Count>
struct alignas(64) Columns {
  float at[Count];
};

template <int Rows, int Bytes, class Line>
inline void multiply_rows(const float* left, Index rows, Index row_stride, Index stride, const Line* right, Index depth,
                          Line* sums, bool afresh) {
  typedef float Vector __attribute__((vector_size(Bytes), may_alias));
  constexpr int kVectors = sizeof(Line) / Bytes;
  for (; rows >= Rows; rows -= Rows, left += Rows * row_stride, sums += Rows) {
    Vector* stored = reinterpret_cast<Vector*>(sums);
    Vector held[Rows * kVectors];
#pragma GCC unroll 16
    for (int i = 0; i < Rows * kVectors; ++i) held[i] = afresh ? Vector{} : stored[i];
    for (Index k = 0; k < depth; ++k) {
      const Vector* line = reinterpret_cast<const Vector*>(right + k);
#pragma GCC unroll 16
      for (int i = 0; i < Rows * kVectors; ++i)
        held[i] += left[i / kVectors * row_stride + k * stride] * line[i % kVectors];
    }
#pragma GCC unroll 16
    for (int i = 0; i < Rows * kVectors; ++i) stored[i] = held[i];
  }
  if constexpr (Rows > 1)
    multiply_rows<Rows * 2 / 3, Bytes>(left, rows, row_stride, stride, right, depth, sums, afresh);
}

// As many rows go together as the instruction set has registers for, and each needs one for its address too.
template <int Registers, int Bytes, class Line>
constexpr int kRows = std::min<int>(Registers * Bytes / sizeof(Line), 8);

// sums[row] += left[row, k] * right[k], over k, and from zero if `afresh`. Inlined, it would slow the build.
template <class Line>
[[gnu::noinline]] void multiply(const float* left, Index rows, Index row_stride, Index stride, const Line* right,
                                Index depth, Line* sums, bool afresh = false) {
  by_isa([=] { multiply_rows<kRows<8, 16, Line>, 16>(left, rows, row_stride, stride, right, depth, sums, afresh); },
         [=] { multiply_rows<kRows<12, 32, Line>, 32>(left, rows, row_stride, stride, right, depth, sums, afresh); },
         [=] { multiply_rows<kRows<16, 64, Line>, 64>(left, rows, row_stride, stride, right, depth, sums, afresh); });
}

}  // namespace nlcl
