#include <string>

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

  module.def("augment", augment);
  module.def("auto_augment", auto_augment);
  module.def("average_soft_labels", average_soft_labels);
  module.def("balanced_evict", balanced_evict);
  module.def("batch_norm", batch_norm);
  module.def("batch_norm_backward", batch_norm_backward);
  module.def("contrast", contrast);
  module.def("contrast_backward", contrast_backward);
  module.def("masked_mse", masked_mse);
  module.def("max_pool", max_pool);
  module.def("max_pool_backward", max_pool_backward);
  module.def("mean_split", mean_split);
  module.def("queue_push", queue_push);
  module.def("sift_loss", sift_loss);
  module.def("sift_loss_backward", sift_loss_backward);
  module.def("soft_label_loss", soft_label_loss);
  module.def("soft_label_loss_backward", soft_label_loss_backward);
  module.def("tta_loss", tta_loss);
  module.def("update_prototypes", update_prototypes);
  py::class_<Ranking>(module, "Ranking", py::module_local())
      .def(py::init<Array, Array, bool, bool>())
      .def("admit", &Ranking::admit);
}

}  // namespace nlcl
