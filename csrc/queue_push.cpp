#include "kernels.h"

namespace nlcl {

void queue_push(Array queue_array, Array queue_labels_array, Array pushed_array, Array features_array,
                Array labels_array, int) {
  const Index length = queue_array.shape(0), rows = features_array.shape(0), width = features_array.shape(1);
  const Reals queue(queue_array, {length, width}), features(features_array, {rows, width});
  const Index* labels = input<Index>(labels_array, {rows});
  Index *queue_labels = output<Index>(queue_labels_array, {length}), &pushed = *output<Index>(pushed_array, {});
  require(length > 0 && pushed >= 0, "the queue has no slots, or a negative count");

  const auto space = scratch<float>(2 * width);
  vectorised([&] {
    for (Index row = 0; row < rows; ++row) {
      if (labels[row] == kPadding) continue;
      const Index slot = pushed++ % length;
      const float* feature = features.read(row * width, width, space.get());
      queue.write(slot * width, width, space.get() + width,
                  [&](float* values) { std::copy_n(feature, width, values); });
      queue_labels[slot] = labels[row];
    }
  });
}

}  // namespace nlcl
