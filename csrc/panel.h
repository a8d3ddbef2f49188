// Matrix products against a panel: 32 columns, which stay in vector registers.
#pragma once

#include "parallel.h"

namespace nlcl {

constexpr Index kLanes = 32;

struct alignas(64) Lanes {
  float at[kLanes];
};

template <int Rows, int Bytes>
inline void multiply_rows(const float* left, Index row_stride, Index stride, const Lanes* right, Index depth,
                          Lanes* sums) {
  typedef float Vector __attribute__((vector_size(Bytes), may_alias));
  constexpr int kVectors = sizeof(Lanes) / Bytes;
  Vector* stored = reinterpret_cast<Vector*>(sums);
  Vector held[Rows * kVectors];
#pragma GCC unroll 16
  for (int i = 0; i < Rows * kVectors; ++i) held[i] = stored[i];
  for (Index k = 0; k < depth; ++k) {
    const Vector* line = reinterpret_cast<const Vector*>(right + k);
#pragma GCC unroll 16
    for (int i = 0; i < Rows * kVectors; ++i)
      held[i] += left[i / kVectors * row_stride + k * stride] * line[i % kVectors];
  }
#pragma GCC unroll 16
  for (int i = 0; i < Rows * kVectors; ++i) stored[i] = held[i];
}

// sums[row] += left[row, k] * right[k], over k. As many rows go together as the instruction set has registers for.
inline void multiply(const float* left, Index rows, Index row_stride, Index stride, const Lanes* right, Index depth,
                     Lanes* sums) {
  const auto run = [&](auto together, auto bytes) {
    Index row = 0;
    for (; row + together <= rows; row += together)
      multiply_rows<together, bytes>(left + row * row_stride, row_stride, stride, right, depth, sums + row);
    for (; row < rows; ++row)
      multiply_rows<1, bytes>(left + row * row_stride, row_stride, stride, right, depth, sums + row);
  };
  if (active_isa == Isa::avx512) return run(std::integral_constant<int, 8>(), std::integral_constant<int, 64>());
  if (active_isa == Isa::avx2) return run(std::integral_constant<int, 3>(), std::integral_constant<int, 32>());
  run(std::integral_constant<int, 1>(), std::integral_constant<int, 16>());
}

}  // namespace nlcl
