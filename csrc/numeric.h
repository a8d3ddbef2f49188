// Scalar arithmetic written without branches or library calls, so that the loops around it vectorise.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <memory>

namespace nlcl {

using Index = int64_t;

// How many parts of `size` it takes to hold `count` things.
constexpr Index parts_of(Index count, Index size) { return (count + size - 1) / size; }

// Working space that, unlike a std::vector, is not zeroed first.
template <class T>
std::unique_ptr<T[]> scratch(Index count) {
  return std::unique_ptr<T[]>(new T[count]);
}

template <class To, class From>
inline To bit_cast(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

// Masks, where conditions would become branches.
inline float select(uint32_t mask, float chosen, float otherwise) {
  return bit_cast<float>((bit_cast<uint32_t>(chosen) & mask) | (bit_cast<uint32_t>(otherwise) & ~mask));
}

inline float from_bfloat(uint16_t bits) { return bit_cast<float>(uint32_t{bits} << 16); }

inline uint16_t to_bfloat(float value) {
  const auto bits = bit_cast<uint32_t>(value);
  const uint32_t nearest_even = bits + 0x7fff + (bits >> 16 & 1);
  return (value == value ? nearest_even : 0x7fc00000) >> 16;
}

inline float from_half(uint16_t half) {
  const uint32_t sign = uint32_t{half & 0x8000u} << 16, magnitude = half & 0x7fffu;
  const uint32_t subnormal = bit_cast<uint32_t>(float(int32_t(magnitude)) * 0x1p-24f);
  const uint32_t rebiased = (magnitude << 13) + ((magnitude >= 0x7c00 ? 224u : 112u) << 23);
  return bit_cast<float>(sign | (magnitude < 0x400 ? subnormal : rebiased));
}

inline uint16_t to_half(float value) {
  const uint32_t bits = bit_cast<uint32_t>(value), magnitude = bits & 0x7fffffff;
  // Adding 0.5 leaves a subnormal's bits, rounded, at the bottom of the mantissa.
  const uint32_t subnormal = bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5f) - bit_cast<uint32_t>(0.5f);
  const uint32_t normal = (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  const uint32_t finite = magnitude < (113u << 23) ? subnormal : normal;
  const uint32_t special = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
  return (bits >> 16 & 0x8000) | (magnitude < (143u << 23) ? finite : special);
}

// An integer that sorts as `value` does. Both zeros are equal, and NaN is above infinity.
inline int32_t sort_key(float value) {
  const int32_t bits = bit_cast<int32_t>(value), magnitude = bits & INT32_MAX;
  return magnitude > 0x7f800000 ? INT32_MAX : bits < 0 ? -magnitude : magnitude;
}

// The greatest value, found among integers, since compilers will not vectorise a maximum that may meet NaN.
inline float maximum(const float* values, Index count) {
  const auto reorder = [](int32_t bits) { return bits ^ (bits >> 31 & INT32_MAX); };  // Its own inverse.
  int32_t top = INT32_MIN;
  for (Index i = 0; i < count; ++i) top = std::max(top, reorder(bit_cast<int32_t>(values[i])));
  return bit_cast<float>(reorder(top));
}

// exp(x) for x <= 0, as 2^whole times a Taylor series of the rest. NaN stays NaN, and -inf gives 0.
inline float exp_nonpositive(float x) {
  // As unsigned integers, negative floats grow with their magnitude. A float comparison here would become a branch.
  const float power = bit_cast<float>(std::min(bit_cast<uint32_t>(x * 1.44269504f), bit_cast<uint32_t>(-127.f)));
  const int32_t whole = int32_t(power - 0.5f);
  const float r = (power - float(whole)) * 0.693147181f;
  const float series = 1 + r * (1 + r * (0.5f + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720))))));
  const uint32_t all_ones_if_nan = -uint32_t{x != x};
  return bit_cast<float>(bit_cast<uint32_t>(series * bit_cast<float>(uint32_t(whole + 127) << 23)) | all_ones_if_nan);
}

template <class Term>
inline auto sum(Index count, Term term) {
  decltype(term(0)) total = 0;
  for (Index i = 0; i < count; ++i) total += term(i);
  return total;
}

// The factor that brings a vector to unit length, or zero for a vector of zeros.
inline float unit_scale(const float* values, Index count) {
  const float squares = sum(count, [&](Index i) { return values[i] * values[i]; });
  return squares == 0 ? 0 : 1 / std::sqrt(squares);
}

}  // namespace nlcl
