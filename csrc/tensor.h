// A tensor as kernels see it. Only the bindings include pybind11, which takes longer to compile than any kernel.
#pragma once

#include <functional>
#include <memory>
#include <numeric>
#include <stdexcept>

#include "numeric.h"

namespace nlcl {

inline void require(bool holds, const char* message) {
  if (!holds) throw std::invalid_argument(message);
}

// DLPack's code for the kind of number, and then its bits.
enum class Dtype {
  int32 = 0x020,
  int64 = 0x040,
  uint8 = 0x108,
  half = 0x210,
  float32 = 0x220,
  bfloat = 0x410,
  boolean = 0x608
};

// The layout of DLPack's DLTensor.
struct Description {
  void* data;
  int32_t device_type, device_index, rank;
  uint8_t kind, bits;
  uint16_t lanes;
  const Index *shape, *strides;
  uint64_t byte_offset;

  Index size() const { return std::accumulate(shape, shape + rank, Index{1}, std::multiplies<>()); }

  bool is_dense() const {
    Index expected = 1;
    for (int axis = rank; strides && axis--; expected *= shape[axis])
      if (shape[axis] != 1 && strides[axis] != expected) return size() == 0;
    return true;
  }
};

// Always dense and in row-major order, if need be as a `copied` stand-in for the caller's.
class Tensor {
 public:
  Tensor() = default;

  Tensor(std::shared_ptr<const Description> described, bool copied)
      : described_(std::move(described)), copied_(copied) {
    require(described_->device_type == kCpu && (data() || !size()), "a tensor has no memory on the host");
  }

  const Index* begin_shape() const { return described_->shape; }
  const Index* end_shape() const { return described_->shape + described_->rank; }
  int rank() const { return described_->rank; }
  Index shape(int axis) const {
    require(axis < rank(), "a tensor has too few dimensions");
    return described_->shape[axis];
  }
  Index size() const { return described_->size(); }
  Dtype dtype() const { return Dtype(described_->kind << 8 | described_->bits); }
  void* data() const { return static_cast<char*>(described_->data) + described_->byte_offset; }
  bool copied() const { return copied_; }

 private:
  static constexpr int32_t kCpu = 1;

  std::shared_ptr<const Description> described_;
  bool copied_ = false;
};

// One of PyTorch's [pictures, channels, height, width], seen with its channels last.
struct ChannelsLast : Tensor {
  using Tensor::Tensor;
};

// An argument that only serves to allocate the outputs.
struct Unused {};

}  // namespace nlcl
