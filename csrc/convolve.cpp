// A chunk of tiles goes to Winograd's points, through one product at each, and back, while it is still in cache.
#include "kernels.h"
#include "panel.h"
#include "tiles.h"
#include "winograd.h"

namespace nlcl {
namespace {

constexpr Index kPanel = 16;
using Line = Columns<kPanel>;

// At each of a tile's points, a matrix that is `panels` wide.
class AtPoints {
 public:
  // Odd strides, since powers of two would crowd into a few of the cache's sets.
  AtPoints(Index side, Index rows, Index panels = 1)
      : side(side),
        row_stride(panels | 1),
        point_stride_((rows | 1) * row_stride),
        lines_(scratch<Line>(side * side * point_stride_)) {}

  Line* matrix(Index point) const { return lines_.get() + point * point_stride_; }

  // A function of (y, x), which gives this row at that point.
  auto row(Index row) const {
    return [first = matrix(0) + row * row_stride, side = side, stride = point_stride_](int y, int x) {
      return first[(y * side + x) * stride].at;
    };
  }

  const Index side, row_stride;

 private:
  const Index point_stride_;
  const std::unique_ptr<Line[]> lines_;
};

enum class Left { as_stored, transposed };

void multiply_at_points(const AtPoints& left, Left form, Index rows, Index depth, const AtPoints& right,
                        const AtPoints& products) {
  const Index stride = left.row_stride * kPanel;
  for (Index point = 0; point < left.side * left.side; ++point)
    multiply(left.matrix(point)->at, rows, form == Left::as_stored ? stride : 1, form == Left::as_stored ? 1 : stride,
             right.matrix(point), depth, products.matrix(point), true);
}

// One thread's working space. It holds all `depth` channels of a source, and one panel of everything else.
template <class Form>
class Worker {
 public:
  Worker(const Tiling& tiling, Share share, Index depth)
      : tiling_(tiling),
        share_(share),
        depth_(depth),
        chunk_(std::min(share.end_tile - share.first_tile, Tiling::kChunk)),
        sources_(Form::kSide, chunk_, depth / kPanel),
        filters_(Form::kSide, depth),
        panel_(Form::kSide, chunk_),
        zeros_(depth),
        room_(Form::kSide * Form::kSide * depth) {}

  void convolve(const Maps<const float>& features, const float* weight, const Maps<float>& outputs) {
    sweep<Form::features>(features, [&](Index first) {
      take_filters_across(weight + first * kTaps * depth_);
      filter_into<back<Form::outputs>, Writing::over>(outputs, first);
    });
  }

  // Adds to each gradient that is wanted. Both are the adjoints of `convolve`, so they share the upstream one's points.
  void differentiate(const Maps<const float>& features, const float* weight, const Maps<const float>& upstream,
                     const Maps<float>& to_features, float* to_weight) {
    sweep<Form::outputs>(upstream, [&](Index first) {
      if (to_features.values) {
        for (Index filter = 0; filter < depth_; ++filter)
          apply<Form::filter>(taps(weight + first, filter, features.channels), filters_.row(filter));
        filter_into<back<Form::features>, Writing::onto>(to_features, first);
      }
      if (to_weight) {
        for (Index tile = 0; tile < tiles(); ++tile)
          apply<Form::features>(features.tile(corners_[tile], first, zeros_.data()), panel_.row(tile));
        multiply_at_points(sources_, Left::transposed, depth_, tiles(), panel_, filters_);
        for (Index filter = 0; filter < depth_; ++filter)
          apply<back<Form::filter>, Writing::onto>(filters_.row(filter),
                                                   taps(to_weight + first, filter, features.channels));
      }
    });
  }

 private:
  static constexpr Index kTaps = Form::kSize * Form::kSize;

  Index tiles() const { return corners_.size(); }

  // Takes each chunk of the source to the points, and then calls visit(first channel) for each panel.
  template <const auto& matrix, class Visit>
  void sweep(const Maps<const float>& source, Visit visit) {
    for (Index first = share_.first_tile; first < share_.end_tile; first += chunk_) {
      corners_.resize(std::min(chunk_, share_.end_tile - first));
      for (Index tile = 0; tile < tiles(); ++tile) {
        corners_[tile] = tiling_.corner(first + tile);
        transform<matrix>(depth_, room_.data(), source.tile(corners_[tile], 0, zeros_.data()), sources_.row(tile));
      }
      for (Index panel = share_.first_panel; panel < share_.end_panel; ++panel) visit(panel * kPanel);
    }
  }

  template <const auto& matrix, Writing writing = Writing::over, class From, class To>
  void apply(From from, To to) {
    transform<matrix, writing>(kPanel, room_.data(), from, to);
  }

  template <const auto& matrix, Writing writing>
  void filter_into(const Maps<float>& target, Index first) {
    multiply_at_points(sources_, Left::as_stored, tiles(), depth_, filters_, panel_);
    for (Index tile = 0; tile < tiles(); ++tile)
      apply<matrix, writing>(panel_.row(tile), target.tile(corners_[tile], first, discarded_.at));
  }

  // A function of (y, x), which gives one filter's channels there.
  template <class Real>
  auto taps(Real* filters, Index filter, Index channels) const {
    return [=, later = std::min(filter + 2, depth_ - 1)](int y, int x) {
      const Index tap = y * Form::kSize + x;
      __builtin_prefetch(filters + (later * kTaps + tap) * channels);  // Too far apart for the processor to guess.
      return filters + (filter * kTaps + tap) * channels;
    };
  }

  // A panel of filters, with one in each lane.
  void take_filters_across(const float* filters) {
    for (Index first = 0; first < depth_; first += kPanel) {
      Line across[kTaps][kPanel];
      for (Index lane = 0; lane < kPanel; ++lane)
        for (Index tap = 0; tap < kTaps; ++tap)
          for (Index c = 0; c < kPanel; ++c)
            across[tap][c].at[lane] = filters[(lane * kTaps + tap) * depth_ + first + c];
      for (Index c = 0; c < kPanel; ++c)
        apply<Form::filter>([&](int y, int x) { return across[y * Form::kSize + x][c].at; }, filters_.row(first + c));
    }
  }

  const Tiling& tiling_;
  const Share share_;
  const Index depth_, chunk_;
  const AtPoints sources_, filters_, panel_;
  std::vector<Corner> corners_;
  std::vector<float> zeros_, room_;
  Line discarded_{};
};

// The arguments of both directions, checked.
struct Convolution {
  const Maps<const float> features;
  const Index size;
  const Layout outputs;
  const float* const weight;

  Convolution(Array in, Array filters, Index padding, Index stride)
      : features(input_maps(in, {in.shape(0), in.shape(1), in.shape(2), in.shape(3), padding, stride})),
        size(filters.shape(1)),
        outputs{features.pictures, outputs_along(features.height), outputs_along(features.width), filters.shape(0)},
        weight(input<float>(filters, {outputs.channels, size, size, features.channels})) {
    require(padding >= 0 && outputs.height > 0 && outputs.width > 0, "the filters do not fit");
    for (Index count : {outputs.channels, features.channels})
      require(count && count % kPanel == 0, "channels are not whole panels");
  }

  Index outputs_along(Index side) const {
    require(features.stride == 1 ? size == 2 || size == 3 : features.stride == 2 && size == 3,
            "no tiles suit these filters");
    return (side + 2 * features.margin - size + features.stride) / features.stride;
  }

  // Calls body(form, tiling) with the tiles that need the fewest products, to find so many `channels`.
  template <class Body>
  void with_tiles(Index channels, int threads, Body body) const {
    const auto cost = [&](auto form) {
      return parts_of(outputs.height, form.kStep) * parts_of(outputs.width, form.kStep) * form.kSide * form.kSide;
    };
    const auto run = [&](auto form) { body(form, Tiling(outputs, form.kStep, channels / kPanel, threads)); };
    const auto choose = [&](auto small, auto large) { cost(small) <= cost(large) ? run(small) : run(large); };
    if (features.stride == 2) return run(Strided());
    size == 2 ? choose(Winograd<4, 2>(), Winograd<6, 2>()) : choose(Winograd<5, 3>(), Winograd<6, 3>());
  }
};

void clear(float* values, Index count, int threads) {
  if (values)
    parallel_for(count, 1, threads, [&](Index begin, Index end) { std::fill(values + begin, values + end, 0.f); });
}

}  // namespace

void convolve(Features features, Features weight, Index padding, Index stride, Features out, int threads) {
  const Convolution in(features, weight, padding, stride);
  const auto outputs = output_maps(out, in.outputs);
  in.with_tiles(in.outputs.channels, threads, [&](auto form, const Tiling& tiling) {
    tiling.for_each_share([&](Share share) {
      Worker<decltype(form)>(tiling, share, in.features.channels).convolve(in.features, in.weight, outputs);
    });
  });
}

void convolve_backward(Features features, Features weight, Index padding, Index stride, Features upstream_array,
                       bool for_features, bool for_weight, Features to_features_array, Features to_weight_array,
                       int threads) {
  const Convolution in(features, weight, padding, stride);
  const Index filters = in.outputs.channels, channels = in.features.channels;
  const auto upstream = input_maps(upstream_array, in.outputs);
  const auto to_features = for_features ? output_maps(to_features_array, in.features) : Maps<float>{};
  float* to_weight = for_weight ? output<float>(to_weight_array, {filters, in.size, in.size, channels}) : nullptr;
  const Index weights = for_weight ? weight.size() : 0;
  clear(to_features.values, features.size(), threads);
  clear(to_weight, weights, threads);

  in.with_tiles(channels, threads, [&](auto form, const Tiling& tiling) {
    // Each later group of pictures has a sum of its own, so the result does not depend on which thread ends first.
    std::vector<float> later((tiling.groups() - 1) * weights);
    tiling.for_each_share([&](Share share) {
      float* sum = to_weight && share.group ? later.data() + (share.group - 1) * weights : to_weight;
      Worker<decltype(form)>(tiling, share, filters).differentiate(in.features, in.weight, upstream, to_features, sum);
    });
    parallel_for(weights, tiling.groups() - 1, threads, [&](Index begin, Index end) {
      for (Index group = 0; group < tiling.groups() - 1; ++group)
        for (Index i = begin; i < end; ++i) to_weight[i] += later[group * weights + i];
    });
  });
}

}  // namespace nlcl
