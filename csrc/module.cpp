#include <string>

#include "casters.h"
#include "kernels.h"
#include "ranking.h"

namespace nlcl {
namespace {

std::vector<std::string> supported_isas() {
  std::vector<std::string> names{"portable", "avx2", "avx512"};
  names.resize(static_cast<int>(widest_isa()) + 1);
  return names;
}

void use_isa(const std::string& name) {
  const auto names = supported_isas();
  const auto found = std::find(names.begin(), names.end(), name);
  require(found != names.end(), "this processor does not support that instruction set");
  active_isa = static_cast<Isa>(found - names.begin());
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  to_dlpack = py::object(py::module_::import("torch.utils.dlpack").attr("to_dlpack")).release();

  module.def("supported_isas", supported_isas, "Instruction sets that this processor runs, the widest last.");
  module.def("use_isa", use_isa, "Forces an instruction set, so that tests reach each one.");

  const auto bind = [&](const char* name, auto kernel) {
    module.def(name, kernel, py::call_guard<py::gil_scoped_release>());
  };
  bind("augment", augment);
  bind("auto_augment", auto_augment);
  bind("average_soft_labels", average_soft_labels);
  bind("balanced_evict", balanced_evict);
  bind("batch_norm", batch_norm);
  bind("batch_norm_backward", batch_norm_backward);
  bind("contrast", contrast);
  bind("contrast_backward", contrast_backward);
  bind("convolve", convolve);
  bind("convolve_backward", convolve_backward);
  bind("masked_mse", masked_mse);
  bind("max_pool", max_pool);
  bind("max_pool_backward", max_pool_backward);
  bind("mean_split", mean_split);
  bind("queue_push", queue_push);
  bind("scale_rows", scale_rows);
  bind("sift_loss", sift_loss);
  bind("soft_label_loss", soft_label_loss);
  bind("tta_loss", tta_loss);
  bind("update_prototypes", update_prototypes);
  py::class_<Ranking>(module, "Ranking", py::module_local())
      .def(py::init<Array, Array, bool, bool>())
      .def("admit", &Ranking::admit);
}

}  // namespace nlcl
