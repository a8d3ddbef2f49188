#include <map>

#include "kernels.h"

namespace nlcl {

void update_prototypes(Array prototypes_array, Array features_array, Array labels_array, Array gate_array,
                       float momentum, int) {
  const Index classes = prototypes_array.shape(0), rows = features_array.shape(0), width = features_array.shape(1);
  const Reals prototypes(prototypes_array, {classes, width}), features(features_array, {rows, width});
  const Index* labels = indices(labels_array, rows, classes, true);
  const bool* gate = input<bool>(gate_array, {rows});

  // Class by class, so that a half-precision prototype is rounded once.
  std::map<Index, std::vector<Index>> members;
  for (Index row = 0; row < rows; ++row)
    if (gate[row] && labels[row] != kPadding) members[labels[row]].push_back(row);

  const auto space = scratch<float>(2 * width);
  vectorised([&] {
    for (const auto& group : members) {
      prototypes.read(group.first * width, width, space.get());  // Leaves the values where write() will offer them.
      prototypes.write(group.first * width, width, space.get(), [&](float* prototype) {
        for (const Index row : group.second) {
          const float* feature = features.read(row * width, width, space.get() + width);
          const float share = (1 - momentum) * unit_scale(feature, width);
          for (Index d = 0; d < width; ++d) prototype[d] = momentum * prototype[d] + share * feature[d];
          const float scale = unit_scale(prototype, width);
          for (Index d = 0; d < width; ++d) prototype[d] *= scale;
        }
      });
    }
  });
}

}  // namespace nlcl
