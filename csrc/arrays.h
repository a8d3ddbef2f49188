// Checked views of the tensors that Python passes in.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <type_traits>

#include "tensor.h"

namespace nlcl {

using Array = const Tensor&;
using OptionalArray = const std::optional<Tensor>&;
using Features = const ChannelsLast&;
using OptionalFeatures = const std::optional<ChannelsLast>&;
using Shape = std::initializer_list<Index>;

inline void require_shape(Array array, Shape shape) {
  require(std::equal(shape.begin(), shape.end(), array.begin_shape(), array.end_shape()),
          "a tensor has the wrong shape");
}

template <class T>
const T* input(Array array, Shape shape) {
  constexpr Dtype wanted = std::is_same_v<T, float>     ? Dtype::float32
                           : std::is_same_v<T, Index>   ? Dtype::int64
                           : std::is_same_v<T, int32_t> ? Dtype::int32
                           : std::is_same_v<T, bool>    ? Dtype::boolean
                                                        : Dtype::uint8;
  require(array.dtype() == wanted, "a tensor has the wrong dtype");
  require_shape(array, shape);
  return static_cast<const T*>(array.data());
}

template <class T>
T* output(Array array, Shape shape) {
  require(!array.copied(), "an output is not contiguous");
  return const_cast<T*>(input<T>(array, shape));
}

// The label or index of a row that takes no part.
constexpr Index kPadding = -100;

// Indices that will be used to address `limit` things.
inline const Index* indices(Array array, Index count, Index limit, bool padded = false) {
  const Index* values = input<Index>(array, {count});
  const auto valid = [&](Index value) { return (0 <= value && value < limit) || (padded && value == kPadding); };
  require(std::all_of(values, values + count, valid), "a label or index is out of range");
  return values;
}

// A tensor of float32, float16, bfloat16 or uint8, which kernels read and write as float32.
class Reals {
 public:
  Reals(Array array, Shape shape) : data_(array.data()), type_(array.dtype()) {
    require(type_ == Dtype::float32 || type_ == Dtype::half || type_ == Dtype::bfloat || type_ == Dtype::uint8,
            "a tensor has the wrong dtype");
    require_shape(array, shape);
  }

  bool holds_bytes() const { return type_ == Dtype::uint8; }

  // The values from `offset` on: in place if they are float32, and otherwise widened into `scratch`.
  const float* read(Index offset, Index count, float* scratch) const {
    switch (type_) {
      case Dtype::half:
        convert(at<uint16_t>(offset), count, scratch, [](uint16_t bits) { return from_half(bits); });
        return scratch;
      case Dtype::bfloat:
        convert(at<uint16_t>(offset), count, scratch, [](uint16_t bits) { return from_bfloat(bits); });
        return scratch;
      case Dtype::uint8:
        convert(at<uint8_t>(offset), count, scratch, [](uint8_t byte) { return float(byte); });
        return scratch;
      default:
        return at<float>(offset);
    }
  }

  // Has fill(values) produce the values from `offset` on: in place if they are float32, and otherwise in `scratch`.
  template <class Fill>
  void write(Index offset, Index count, float* scratch, Fill fill) const {
    fill(type_ == Dtype::float32 ? at<float>(offset) : scratch);
    if (type_ == Dtype::half) convert(scratch, count, at<uint16_t>(offset), [](float value) { return to_half(value); });
    if (type_ == Dtype::bfloat)
      convert(scratch, count, at<uint16_t>(offset), [](float value) { return to_bfloat(value); });
  }

 private:
  template <class T>
  T* at(Index offset) const {
    return static_cast<T*>(data_) + offset;
  }

  template <class From, class To, class Cast>
  static void convert(const From* __restrict from, Index count, To* __restrict to, Cast cast) {
    for (Index i = 0; i < count; ++i) to[i] = cast(from[i]);
  }

  void* data_;
  Dtype type_;
};

}  // namespace nlcl
