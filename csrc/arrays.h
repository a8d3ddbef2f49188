// Checked views of the NumPy arrays that Python passes in. Nothing here copies or converts an argument.
#pragma once

#include <pybind11/numpy.h>

#include <algorithm>
#include <initializer_list>
#include <stdexcept>

#include "numeric.h"

namespace nlcl {

namespace py = pybind11;

inline void require(bool holds, const char* message) {
  if (!holds) throw std::invalid_argument(message);
}

inline void require_layout(const py::array& array, std::initializer_list<Index> shape) {
  require(std::equal(shape.begin(), shape.end(), array.shape(), array.shape() + array.ndim()),
          "an array has the wrong shape");
  require(array.flags() & py::array::c_style, "an array is not contiguous");
}

template <class T>
const T* input(const py::array& array, std::initializer_list<Index> shape) {
  require(py::isinstance<py::array_t<T>>(array), "an array has the wrong dtype");
  require_layout(array, shape);
  return static_cast<const T*>(array.data());
}

template <class T>
T* output(const py::array& array, std::initializer_list<Index> shape) {
  require(array.writeable(), "an output is read-only");
  return const_cast<T*>(input<T>(array, shape));
}

// The label or index of a row that takes no part.
constexpr Index kPadding = -100;

// Indices that will be used to address `limit` things.
inline const Index* indices(const py::array& array, Index count, Index limit, bool padded = false) {
  const Index* values = input<Index>(array, {count});
  const auto valid = [&](Index value) { return (0 <= value && value < limit) || (padded && value == kPadding); };
  require(std::all_of(values, values + count, valid), "a label or index is out of range");
  return values;
}

// An array of float32, float16, bfloat16 (passed as uint16) or uint8, which kernels read and write as float32.
class Reals {
 public:
  Reals(const py::array& array, std::initializer_list<Index> shape)
      : data_(const_cast<void*>(array.data())), type_(array.dtype().char_()) {
    require(type_ == kFloat || type_ == kHalf || type_ == kBfloat || type_ == kByte, "an array has the wrong dtype");
    require_layout(array, shape);
  }

  bool holds_bytes() const { return type_ == kByte; }

  // The values from `offset` on: in place if they are float32, and otherwise widened into `scratch`.
  const float* read(Index offset, Index count, float* scratch) const {
    switch (type_) {
      case kHalf:
        convert(at<uint16_t>(offset), count, scratch, [](uint16_t bits) { return from_half(bits); });
        return scratch;
      case kBfloat:
        convert(at<uint16_t>(offset), count, scratch, [](uint16_t bits) { return from_bfloat(bits); });
        return scratch;
      case kByte:
        convert(at<uint8_t>(offset), count, scratch, [](uint8_t byte) { return float(byte); });
        return scratch;
      default:
        return at<float>(offset);
    }
  }

  // Has fill(values) produce the values from `offset` on: in place if they are float32, and otherwise in `scratch`.
  template <class Fill>
  void write(Index offset, Index count, float* scratch, Fill fill) const {
    fill(type_ == kFloat ? at<float>(offset) : scratch);
    if (type_ == kHalf) convert(scratch, count, at<uint16_t>(offset), [](float value) { return to_half(value); });
    if (type_ == kBfloat) convert(scratch, count, at<uint16_t>(offset), [](float value) { return to_bfloat(value); });
  }

 private:
  static constexpr char kFloat = 'f', kHalf = 'e', kBfloat = 'H', kByte = 'B';

  template <class T>
  T* at(Index offset) const {
    return static_cast<T*>(data_) + offset;
  }

  template <class From, class To, class Cast>
  static void convert(const From* __restrict from, Index count, To* __restrict to, Cast cast) {
    for (Index i = 0; i < count; ++i) to[i] = cast(from[i]);
  }

  void* data_;
  char type_;
};

}  // namespace nlcl
