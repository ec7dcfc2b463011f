// The heart of attention: a warp's running softmax(q.K) * V over tiles of the cache.
//
// Queries are the rows of the mma: the heads of a GQA group in decode, and positions in prefill.
// A lane has queries g and g + 8 of each tile of 16, as the x and y of a float2.
#pragma once

#include <cmath>

#include "kernels/cuda/kv_tile.cuh"

namespace llamarada::cuda {

// Sixteen queries as A fragments, in shared memory.
template <class Value, int kDim>
struct QueryTile {
  LaneValues<Value> steps[kDim / 16][32];

  __device__ void store(unsigned query, const Head<kDim>& head) {
    const unsigned lane = fresh_lane_index();
#pragma unroll
    for (int i = 0; i < kDim / 32; ++i) {
      auto& [values] = steps[2 * i + lane / 16][query % 8 * 4 + lane % 8 / 2];
      assign(values[lane % 16 / 8 * 4 + query / 8 * 2 + lane % 2], head.values[i]);
    }
  }
};

// The positions that a query sees, both ends included.
struct Span {
  int first, last;
};

// 2^(value - largest), where both may be minus infinity.
__device__ inline float weight_of(float value, float largest) {
  return fast_exp2(value - (largest == -INFINITY ? 0 : largest));
}

template <class Tile, int kQueryTiles, int kKeyTiles>
struct RunningSoftmax {
  static constexpr int kSteps = Tile::kDim / 16, kTerms = kTermsOf<typename Tile::Query>;
  using Queries = QueryTile<typename Tile::Query, Tile::kDim>;

  // With scores in base 2: the largest, and sums of 2^(score - largest), bare and times the values.
  float2 largest[kQueryTiles];
  float2 total[kQueryTiles] = {};             // over this lane's positions, until finish
  float4 sums[kQueryTiles][2 * kSteps] = {};  // C fragments of eight dimensions
  float4 scores[kQueryTiles][2 * kKeyTiles];  // C fragments of eight positions

  __device__ RunningSoftmax() {
#pragma unroll
    for (float2& value : largest) value = {-INFINITY, -INFINITY};
  }

  // c[0] and c[1] += a * the two fragments of `b`.
  __device__ static void multiply(float4* c, const FragmentA<kTerms>& a,
                                  const FragmentA<kTerms>& b) {
    FragmentB<kTerms> first;
    FragmentB<kTerms> second;
#pragma unroll
    for (int i = 0; i < kTerms; ++i) {
      first.terms[i] = {b.terms[i].x, b.terms[i].y};
      second.terms[i] = {b.terms[i].z, b.terms[i].w};
    }
    mma(c[0], a, first);
    mma(c[1], a, second);
  }

  __device__ void score(const Queries* queries, const Tile* keys) {
#pragma unroll
    for (auto& row : scores) {
#pragma unroll
      for (float4& fragment : row) fragment = {};
    }
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      FragmentA<kTerms> a[kQueryTiles];
#pragma unroll
      for (int q = 0; q < kQueryTiles; ++q)
        a[q] = load_fragment(queries[q].steps[step][lane_index()]);
#pragma unroll
      for (int k = 0; k < kKeyTiles; ++k) {
        const auto b = keys[k].fragments(KvHalf::kKeys, step);
#pragma unroll
        for (int q = 0; q < kQueryTiles; ++q) multiply(&scores[q][2 * k], a[q], b);
      }
    }
  }

  // The tiles start at `position`. `span_of(query)` counts queries over all their tiles.
  template <class SpanOf>
  __device__ void mask(int position, const SpanOf& span_of) {
    position += 2 * lane_in_quad();
#pragma unroll
    for (int q = 0; q < kQueryTiles; ++q) {
      const Span upper = span_of(16 * q + quad_index());
      const Span lower = span_of(16 * q + quad_index() + 8);
      const auto keep = [](float score, const Span& span, int at) {
        return at >= span.first && at <= span.last ? score : -INFINITY;
      };
#pragma unroll
      for (int i = 0; i < 2 * kKeyTiles; ++i) {
        float4& s = scores[q][i];
        const int at = position + 8 * i;
        s = {keep(s.x, upper, at), keep(s.y, upper, at + 1), keep(s.z, lower, at),
             keep(s.w, lower, at + 1)};
      }
    }
  }

  // Turns the scores into weights, and rescales the sums to the new largest score.
  __device__ void weigh(float scale) {
    scale *= 1.4426950409F;
#pragma unroll
    for (int q = 0; q < kQueryTiles; ++q) {
      float2 top{-INFINITY, -INFINITY};
#pragma unroll
      for (const float4& s : scores[q]) {
        top = {fmaxf(top.x, fmaxf(s.x, s.y)), fmaxf(top.y, fmaxf(s.z, s.w))};
      }
      top = {fmaxf(largest[q].x, lanes_max<4>(top.x) * scale),
             fmaxf(largest[q].y, lanes_max<4>(top.y) * scale)};
      const float2 decay{weight_of(largest[q].x, top.x), weight_of(largest[q].y, top.y)};
      largest[q] = top;
      total[q] = {total[q].x * decay.x, total[q].y * decay.y};
#pragma unroll
      for (int i = 0; i < 2 * kKeyTiles; ++i) {
        float4& s = scores[q][i];
        s = {weight_of(s.x * scale, top.x), weight_of(s.y * scale, top.x),
             weight_of(s.z * scale, top.y), weight_of(s.w * scale, top.y)};
        total[q] = {total[q].x + (s.x + s.y), total[q].y + (s.z + s.w)};
      }
#pragma unroll
      for (float4& sum : sums[q]) {
        sum = {sum.x * decay.x, sum.y * decay.x, sum.z * decay.y, sum.w * decay.y};
      }
    }
  }

  // Of a tile of queries for a tile of positions, after weigh.
  __device__ FragmentA<kTerms> weights(int q, int k) const {
    const float4& early = scores[q][2 * k];
    const float4& late = scores[q][2 * k + 1];
    return split_into_terms<kTerms>({early.x, early.y}, {early.z, early.w}, {late.x, late.y},
                                    {late.z, late.w});
  }

  // Only the first `n_written` positions are read: a zero weight does not hide a NaN.
  __device__ void accumulate(const Tile* values, int n_written = kKeyTiles * kTilePositions) {
#pragma unroll
    for (int k = 0; k < kKeyTiles; ++k) {
      FragmentA<kTerms> a[kQueryTiles];
#pragma unroll
      for (int q = 0; q < kQueryTiles; ++q) a[q] = weights(q, k);
      const auto written = [&](int position) {
        const int left = n_written - position - 2 * lane_in_quad();
        return n_written >= kKeyTiles * kTilePositions || left >= 2 ? 0xffffffffU
               : left == 1                                          ? 0xffffU
                                                                    : 0;
      };
      const uint32_t early = written(kTilePositions * k);
      const uint32_t late = written(kTilePositions * k + 8);
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        auto b = values[k].fragments(KvHalf::kValues, step);
#pragma unroll
        for (uint4& t : b.terms) t = {t.x & early, t.y & late, t.z & early, t.w & late};
#pragma unroll
        for (int q = 0; q < kQueryTiles; ++q) multiply(&sums[q][2 * step], a[q], b);
      }
    }
  }

  __device__ void finish() {
#pragma unroll
    for (float2& sum : total) sum = {lanes_sum<4>(sum.x), lanes_sum<4>(sum.y)};
  }
};

}  // namespace llamarada::cuda
