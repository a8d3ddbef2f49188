// From Python's arguments to a kernel's. Tensors come through DLPack, so the build needs nothing from PyTorch.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>

#include "tensor.h"

namespace nlcl {

namespace py = pybind11;

// PyTorch's function of that name, which is set when the module loads.
inline py::handle to_dlpack;

// The tensor's memory lasts as long as the result.
inline std::shared_ptr<const Description> describe(py::handle tensor) {
  auto capsule = std::make_shared<py::capsule>(to_dlpack(tensor));
  return {capsule, capsule->get_pointer<Description>()};
}

// What permute(0, 2, 3, 1) would give, without the cost of a call to PyTorch.
inline std::shared_ptr<const Description> with_channels_last(std::shared_ptr<const Description> given) {
  require(given->rank == 4 && given->strides, "features must have four dimensions");
  struct Permuted : Description {
    std::shared_ptr<const Description> owner;
    std::array<Index, 4> own_shape, own_strides;
  };
  const auto permuted = [](const Index* axes) { return std::array{axes[0], axes[2], axes[3], axes[1]}; };
  auto result = std::make_shared<Permuted>(Permuted{*given, given, permuted(given->shape), permuted(given->strides)});
  result->shape = result->own_shape.data();
  result->strides = result->own_strides.data();
  return result;
}

}  // namespace nlcl

template <>
struct pybind11::detail::type_caster<nlcl::Tensor> {
  PYBIND11_TYPE_CASTER(nlcl::Tensor, const_name("torch.Tensor"));

  bool load(handle source, bool) {
    auto described = nlcl::describe(source);
    const bool copied = !described->is_dense();
    value = {copied ? nlcl::describe(source.attr("detach")().attr("contiguous")()) : std::move(described), copied};
    return true;
  }
};

template <>
struct pybind11::detail::type_caster<nlcl::ChannelsLast> {
  PYBIND11_TYPE_CASTER(nlcl::ChannelsLast, const_name("torch.Tensor"));

  bool load(handle source, bool) {
    auto described = nlcl::with_channels_last(nlcl::describe(source));
    const bool copied = !described->is_dense();
    if (copied) described = nlcl::describe(source.attr("detach")().attr("permute")(0, 2, 3, 1).attr("contiguous")());
    value = {std::move(described), copied};
    return true;
  }
};

template <>
struct pybind11::detail::type_caster<nlcl::Unused> {
  PYBIND11_TYPE_CASTER(nlcl::Unused, const_name("object"));

  bool load(handle, bool) { return true; }
};
