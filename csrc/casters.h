// From Python's arguments to a kernel's. Tensors come through DLPack, so the build needs nothing from PyTorch.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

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
struct pybind11::detail::type_caster<nlcl::Unused> {
  PYBIND11_TYPE_CASTER(nlcl::Unused, const_name("object"));

  bool load(handle, bool) { return true; }
};
