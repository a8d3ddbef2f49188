// A PyTorch tensor as a kernel's argument. It comes through DLPack, so the build needs nothing from PyTorch.
#pragma once

#include <pybind11/pybind11.h>

#include <functional>
#include <numeric>
#include <stdexcept>

#include "numeric.h"

namespace nlcl {

namespace py = pybind11;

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

// PyTorch's function of that name, which is set when the module loads.
inline py::handle to_dlpack;

// Always dense and in row-major order: any other tensor is copied.
class Tensor {
 public:
  Tensor() = default;

  explicit Tensor(py::handle source) {
    describe(source);
    copied_ = !is_dense();
    if (copied_) describe(source.attr("detach")().attr("contiguous")());
    require(described_->device_type == kCpu && (data() || !size()), "a tensor has no memory on the host");
  }

  const Index* begin_shape() const { return described_->shape; }
  const Index* end_shape() const { return described_->shape + described_->rank; }
  int rank() const { return described_->rank; }
  Index shape(int axis) const {
    require(axis < rank(), "a tensor has too few dimensions");
    return described_->shape[axis];
  }
  Index size() const { return std::accumulate(begin_shape(), end_shape(), Index{1}, std::multiplies<>()); }
  Dtype dtype() const { return Dtype(described_->kind << 8 | described_->bits); }
  void* data() const { return static_cast<char*>(described_->data) + described_->byte_offset; }
  bool copied() const { return copied_; }

 private:
  // The layout of DLPack's DLTensor.
  struct Description {
    void* data;
    int32_t device_type, device_index, rank;
    uint8_t kind, bits;
    uint16_t lanes;
    const Index *shape, *strides;
    uint64_t byte_offset;
  };
  static constexpr int32_t kCpu = 1;

  void describe(py::handle source) {
    capsule_ = to_dlpack(source);
    described_ = py::reinterpret_borrow<py::capsule>(capsule_).get_pointer<Description>();
  }

  bool is_dense() const {
    Index expected = 1;
    for (int axis = described_->rank; described_->strides && axis--; expected *= described_->shape[axis])
      if (described_->shape[axis] != 1 && described_->strides[axis] != expected) return size() == 0;
    return true;
  }

  py::object capsule_;
  const Description* described_ = nullptr;
  bool copied_ = false;
};

}  // namespace nlcl

template <>
struct pybind11::detail::type_caster<nlcl::Tensor> {
  PYBIND11_TYPE_CASTER(nlcl::Tensor, const_name("torch.Tensor"));

  bool load(handle source, bool) {
    value = nlcl::Tensor(source);
    return true;
  }
};
