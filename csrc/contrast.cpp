// Each of 32 lanes follows one row across tiles of the other side, so a tile is weighed while it is still in cache.
#include <limits>

#include "kernels.h"
#include "panel.h"

namespace nlcl {
namespace {

constexpr Index kLanes = 32, kTile = 48;
using Lanes = Columns<kLanes>;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Anchors or candidates. Rows with equal tags are positive, and a row tagged kPadding is absent.
struct Side {
  Index count, width;
  Reals values;
  std::vector<float> scales;
  std::vector<Index> tags;

  Side(Array array, Index width, int threads)
      : count(array.shape(0)), width(width), values(array, {count, width}), scales(count), tags(count) {
    parallel_for(count, width / 8, threads, [&](Index begin, Index end) {
      const auto widened = scratch<float>(width);
      for (Index row = begin; row < end; ++row) {
        scales[row] = unit_scale(values.read(row * width, width, widened.get()), width);
        tags[row] = scales[row] == 0 ? kPadding : row;
      }
    });
  }

  void load_unit(Index row, float* unit) const {
    const float* raw = values.read(row * width, width, unit);
    for (Index d = 0; d < width; ++d) unit[d] = raw[d] * scales[row];
  }
};

struct Sides {
  Side anchors;
  std::optional<Side> apart;

  Sides(Array anchors_array, OptionalArray labels, OptionalArray candidates, int threads)
      : anchors(anchors_array, anchors_array.shape(1), threads) {
    if (candidates) apart.emplace(*candidates, anchors.width, threads);
    if (!labels) {
      std::fill(anchors.tags.begin(), anchors.tags.end(), -1);  // Present, and positive with no candidate.
    } else {
      const Index* given =
          apart ? indices(*labels, anchors.count, apart->count, true) : input<Index>(*labels, {anchors.count});
      anchors.tags.assign(given, given + anchors.count);
    }
  }

  const Side& candidates() const { return apart ? *apart : anchors; }
};

// Up to 32 rows of one side, and the weighted sum of the other side that each has gathered.
class Panel {
 public:
  Panel(const Side& own, Index first, float sharpness)
      : first(first),
        count(std::min(kLanes, own.count - first)),
        own_(own),
        sharpness_(sharpness),
        units_(own.width),
        pulls_(own.width),
        space_(scratch<float>(kTile * own.width)) {
    for (Index lane = 0; lane < kLanes; ++lane) tags_[lane] = lane < count ? own.tags[first + lane] : kPadding;
    for (Index lane = 0; lane < count; ++lane) {
      own.load_unit(first + lane, space_.get());
      for (Index d = 0; d < own.width; ++d) units_[d].at[lane] = space_[d];
    }
  }

  // Has weigh(start, rows, scores, positives) turn each tile's scores into weights. An absent pair scores -inf.
  template <class Weigh>
  void sweep(const Side& others, bool pulled, Weigh weigh) {
    const Index width = own_.width;
    Lanes scores[kTile], positives[kTile], absent;
    for (Index lane = 0; lane < kLanes; ++lane) absent.at[lane] = tags_[lane] == kPadding ? -kInfinity : 0;

    for (Index start = 0; start < others.count; start += kTile) {
      const Index rows = std::min(kTile, others.count - start);
      const float* tile = others.values.read(start * width, rows * width, space_.get());
      std::fill_n(scores, rows, absent);
      multiply(tile, rows, width, 1, units_.data(), width, scores);
      for (Index row = 0; row < rows; ++row) {
        const Index tag = others.tags[start + row], itself = start + row - first;
        // A row of zeros scores zero already, and 0 * -inf would be NaN.
        const float factor = sharpness_ * (others.scales[start + row] == 0 ? 1 : others.scales[start + row]);
        for (Index lane = 0; lane < kLanes; ++lane) {
          scores[row].at[lane] *= factor;
          positives[row].at[lane] = int32_t{tags_[lane] == tag};
        }
        if (tag == kPadding) {
          positives[row] = {};
          std::fill_n(scores[row].at, kLanes, -kInfinity);
        }
        if (&others == &own_ && 0 <= itself && itself < kLanes) {
          positives[row].at[itself] = 0;
          scores[row].at[itself] = -kInfinity;
        }
      }
      weigh(start, rows, scores, positives);
      if (!pulled) continue;
      for (Index row = 0; row < rows; ++row)
        for (float& weight : scores[row].at) weight *= others.scales[start + row];
      multiply(tile, width, 1, width, scores, rows, pulls_.data());
    }
  }

  void fade(const Lanes& factors) {
    for (Lanes& pull : pulls_)
      for (Index lane = 0; lane < kLanes; ++lane) pull.at[lane] *= factors.at[lane];
  }

  void load_pull(Index lane, float* pull) const {
    for (Index d = 0; d < own_.width; ++d) pull[d] = pulls_[d].at[lane];
  }

  // Back through the normalisation: only the part of a pull across the row changes its direction.
  void to_gradient(Index lane, float* pull) {
    float* unit = space_.get();
    own_.load_unit(first + lane, unit);
    const float along = sum(own_.width, [&](Index d) { return unit[d] * pull[d]; });
    const float scale = sharpness_ * own_.scales[first + lane];
    for (Index d = 0; d < own_.width; ++d) pull[d] = (pull[d] - along * unit[d]) * scale;
  }

  const Index first, count;

 private:
  const Side& own_;
  const float sharpness_;
  Index tags_[kLanes];
  std::vector<Lanes> units_, pulls_;
  std::unique_ptr<float[]> space_;
};

template <class Visit>
void for_each_panel(const Side& own, const Side& others, float temperature, int threads, Visit visit) {
  parallel_for(parts_of(own.count, kLanes), (others.count + kLanes) * own.width, threads, [&](Index begin, Index end) {
    for (Index index = begin; index < end; ++index) {
      Panel panel(own, index * kLanes, 1 / temperature);
      visit(panel);
    }
  });
}

// Each lane's running log-sum-exp, and the sum and number of its positives' scores.
struct Sums {
  Lanes top, total{}, agreement{}, matches{};

  Sums() { std::fill_n(top.at, kLanes, std::numeric_limits<float>::lowest()); }

  // Turns scores into the softmax's numerators, and returns how far a new maximum has faded the earlier ones.
  Lanes add(Index rows, Lanes* __restrict scores, const Lanes* __restrict positives) {
    Lanes fade = top;
    for (Index row = 0; row < rows; ++row)
      for (Index lane = 0; lane < kLanes; ++lane) {
        const float score = scores[row].at[lane], positive = positives[row].at[lane];
        top.at[lane] = score > top.at[lane] ? score : top.at[lane];
        agreement.at[lane] += positive == 0 ? 0.f : score;
        matches.at[lane] += positive;
      }
    for (Index lane = 0; lane < kLanes; ++lane)
      total.at[lane] *= fade.at[lane] = exp_nonpositive(fade.at[lane] - top.at[lane]);
    for (Index row = 0; row < rows; ++row)
      for (Index lane = 0; lane < kLanes; ++lane)
        total.at[lane] += scores[row].at[lane] = exp_nonpositive(scores[row].at[lane] - top.at[lane]);
    return fade;
  }
};

}  // namespace

void contrast(Array anchors_array, OptionalArray labels, OptionalArray candidates, OptionalArray keys_array,
              float temperature, bool with_slopes, Array statistics, Array slopes_array, Array mean, Array counted,
              int threads) {
  const Sides sides(anchors_array, labels, candidates, threads);
  const Side& anchors = sides.anchors;
  const Index rows = anchors.count, width = anchors.width;
  std::optional<Side> keys;
  if (keys_array) keys.emplace(*keys_array, width, threads);
  require(keys ? keys->count == rows : labels && (candidates || !with_slopes), "the arguments make no loss");
  float *losses = output<float>(statistics, {3, rows}), *spreads = losses + rows, *shares = spreads + rows;
  float* slopes = output<float>(slopes_array, {with_slopes ? rows : 0, width});

  for_each_panel(anchors, sides.candidates(), temperature, threads, [&](Panel& panel) {
    Sums sums;
    panel.sweep(sides.candidates(), with_slopes, [&](Index, Index count, Lanes* scores, const Lanes* positives) {
      const Lanes fade = sums.add(count, scores, positives);
      if (with_slopes && *std::min_element(fade.at, fade.at + kLanes) < 1) panel.fade(fade);
    });

    // An anchor's partner is its one positive: its key, or else the prototype at its label.
    const auto space = scratch<float>(2 * width);
    float *partner = space.get(), *unit = partner + width;
    for (Index lane = 0, row = panel.first; lane < panel.count; ++lane, ++row) {
      float top = sums.top.at[lane], agreement = sums.agreement.at[lane], matches = sums.matches.at[lane];
      float fade = 1, key_weight = 0;
      if (keys) {
        keys->load_unit(row, partner);
        anchors.load_unit(row, unit);
        agreement = sum(width, [&](Index d) { return unit[d] * partner[d]; }) / temperature;
        matches = keys->scales[row] != 0;
        top = std::max(top, agreement);
        fade = exp_nonpositive(sums.top.at[lane] - top);
        key_weight = exp_nonpositive(agreement - top);
      }
      const float total = sums.total.at[lane] * fade + key_weight;
      spreads[row] = matches ? top + std::log(total) : kInfinity;
      shares[row] = matches ? 1 / matches : 0;
      losses[row] = matches ? spreads[row] - agreement / matches : 0;
      if (!with_slopes) continue;

      float* slope = slopes + row * width;
      if (!matches) {
        std::fill_n(slope, width, 0.f);
        continue;
      }
      if (!keys) sides.candidates().load_unit(anchors.tags[row], partner);
      panel.load_pull(lane, slope);
      const float pull_share = fade / total, partner_share = key_weight / total - 1;
      for (Index d = 0; d < width; ++d) slope[d] = pull_share * slope[d] + partner_share * partner[d];
      panel.to_gradient(lane, slope);
    }
  });

  const float count = *output<float>(counted, {}) = std::max<Index>(rows - std::count(shares, shares + rows, 0.f), 1);
  *output<float>(mean, {}) = sum(rows, [&](Index row) { return double(losses[row]); }) / count;
}

void contrast_backward(Array anchors_array, OptionalArray labels, OptionalArray candidates, float temperature,
                       Array statistics, Array upstream_array, Array gradient_array, int threads) {
  const Sides sides(anchors_array, labels, candidates, threads);
  const Side &anchors = sides.anchors, &own = sides.candidates();
  const Index rows = anchors.count, width = anchors.width;
  const float *spreads = input<float>(statistics, {3, rows}) + rows, *shares = spreads + rows;
  const float* upstream = input<float>(upstream_array, {rows});
  const Reals gradient(gradient_array, {own.count, width});

  for_each_panel(own, anchors, temperature, threads, [&](Panel& panel) {
    // Where the rows are anchors too, a score also counts in the row's own loss.
    Lanes own_spread, own_share{}, own_upstream{};
    std::fill_n(own_spread.at, kLanes, kInfinity);
    if (!candidates) {
      std::copy_n(spreads + panel.first, panel.count, own_spread.at);
      std::copy_n(shares + panel.first, panel.count, own_share.at);
      std::copy_n(upstream + panel.first, panel.count, own_upstream.at);
    }
    panel.sweep(anchors, true, [&](Index start, Index count, Lanes* scores, const Lanes* positives) {
      for (Index row = 0; row < count; ++row) {
        const float spread = spreads[start + row], share = shares[start + row], weight = upstream[start + row];
        for (Index lane = 0; lane < kLanes; ++lane) {
          const float score = scores[row].at[lane], positive = positives[row].at[lane];
          scores[row].at[lane] =
              weight * (exp_nonpositive(score - spread) - positive * share) +
              own_upstream.at[lane] * (exp_nonpositive(score - own_spread.at[lane]) - positive * own_share.at[lane]);
        }
      }
    });

    const auto space = scratch<float>(width);
    for (Index lane = 0; lane < panel.count; ++lane)
      gradient.write((panel.first + lane) * width, width, space.get(), [&](float* values) {
        panel.load_pull(lane, values);
        panel.to_gradient(lane, values);
      });
  });
}

}  // namespace nlcl
