#include "kernels/cpu/attention.h"

#include <algorithm>
#include <numeric>

#include "tests/support/close.h"
#include "tests/support/random.h"

namespace llamarada::test {
namespace {

using Floats = std::vector<float>;

// One sequence in a cache of NaN, with its pages in reverse order.
class Sequence {
 public:
  // `keys` and `values` are [length, n_kv_heads, head_dim].
  Sequence(int n_kv_heads, int head_dim, Floats keys, Floats values, bool q8 = false)
      : keys_(std::move(keys)), values_(std::move(values)), cache_{n_kv_heads, head_dim, q8} {
    const int kv_dim = n_kv_heads * head_dim, length = static_cast<int>(keys_.size()) / kv_dim;
    table_.resize(ceil_div(length, kPageSize));
    std::iota(table_.rbegin(), table_.rend(), 0);
    cache_.page_stride = cache_.layer_bytes();
    pages_.assign(table_.size() * cache_.page_stride, std::byte{0xff});
    cache_.data = pages_.data();
    cache_.page_tables = table_.data();
    for (int t = 0; t < length; ++t) {
      cpu::append_kv(cache_, {0, t, 0, 0}, &keys_[t * kv_dim], &values_[t * kv_dim]);
    }
  }

  Floats attend(const cpu::Attention& attention, int position, const Floats& queries) const {
    Floats out(queries.size(), NAN);
    cpu::attend(attention, cache_, {{{0, position, 0, 0}}}, queries.data(), 0, out.data());
    return out;
  }

  Floats attend_in_double(const cpu::Attention& attention, int position,
                          const Floats& queries) const {
    const int head_dim = cache_.head_dim;
    Floats out;
    for (int head = 0; head < attention.n_heads; ++head) {
      const int kv_head = head * cache_.n_kv_heads / attention.n_heads;
      std::vector<double> sums(head_dim);
      double total = 0;
      for (int t = position; t >= 0 && (attention.window == 0 || position - t < attention.window);
           --t) {
        const int at = (t * cache_.n_kv_heads + kv_head) * head_dim;
        const float* query = &queries[head * head_dim];
        const double weight = std::exp(
            std::inner_product(query, query + head_dim, &keys_[at], 0.0) * attention.scale);
        for (int i = 0; i < head_dim; ++i) sums[i] += weight * values_[at + i];
        total += weight;
      }
      for (const double sum : sums) out.push_back(static_cast<float>(sum / total));
    }
    return out;
  }

 private:
  Floats keys_, values_;
  cpu::KvCache cache_;
  std::vector<int32_t> table_;
  std::vector<std::byte> pages_;
};

TEST(Attention, MatchesDoublePrecision) {
  constexpr int kLength = 200;
  const Shape shapes[] = {{.n_heads = 1, .n_kv_heads = 1, .head_dim = 1},
                          {.n_heads = 8, .n_kv_heads = 4, .head_dim = 8},
                          {.n_heads = 7, .n_kv_heads = 1, .head_dim = 107},
                          {.n_heads = 3, .n_kv_heads = 3, .head_dim = 256}};
  for (const Shape& shape : shapes) {
    const int size = kLength * shape.n_kv_heads * shape.head_dim;
    const Sequence sequence(shape.n_kv_heads, shape.head_dim, random_floats(size, 1),
                            random_floats(size, 2, 1, 1));
    const Floats queries = random_floats(shape.n_heads * shape.head_dim, 3, 2);
    for (const int window : {0, 1, 64, 70}) {
      const cpu::Attention attention{shape.n_heads, make_config(shape).attention_scale, window};
      for (const int position : {0, 1, 63, 64, 133, kLength - 1}) {
        EXPECT_TRUE(is_close(sequence.attend(attention, position, queries),
                             sequence.attend_in_double(attention, position, queries), 5e-6))
            << "head size " << shape.head_dim << ", window " << window << ", position " << position;
      }
    }
  }
}

TEST(Attention, EqualScoresOfAnySizeWeighEqually) {
  const Sequence sequence(1, 1, Floats(4, 1), {1, 2, 3, 10});
  for (const float score : {-120.0F, 120.0F, -1e6F, 1e6F}) {
    EXPECT_EQ(sequence.attend({1, 1, 0}, 3, {score}), Floats{4}) << score;
  }
}

// Rounds [n, head_dim] as kv_cache.h defines it.
Floats round_to_q8(Floats values, size_t head_dim) {
  for (size_t head = 0; head < values.size(); head += head_dim) {
    for (size_t first = 0; first < head_dim; first += 32) {
      const std::span group(&values[head + first], std::min<size_t>(32, head_dim - first));
      float largest = 0;
      for (const float value : group) largest = std::max(largest, std::abs(value));
      const float scale = Bfloat16::nearest(largest / 127).value();
      for (float& value : group) {
        if (scale > 0) value = std::clamp(std::nearbyint(value / scale), -127.0F, 127.0F) * scale;
      }
    }
  }
  return values;
}

TEST(Attention, AnEightBitCacheHoldsTheRoundedValues) {
  for (const int head_dim : {8, 80, 128}) {
    Floats keys = random_floats(70 * 2 * head_dim, 4), values = random_floats(70 * 2 * head_dim, 5);
    std::fill_n(keys.begin(), head_dim, 0);
    values[3] = 1e5F;
    const Sequence q8(2, head_dim, keys, values, true);
    const Sequence rounded(2, head_dim, round_to_q8(keys, head_dim), round_to_q8(values, head_dim));
    const Floats queries = random_floats(4 * head_dim, 6);
    EXPECT_TRUE(is_identical(q8.attend({4, 0.1F, 0}, 69, queries),
                             rounded.attend({4, 0.1F, 0}, 69, queries)))
        << head_dim;
  }
}

TEST(Attention, ANanKeyIsNotRoundedAway) {
  for (const bool q8 : {false, true}) {
    const Sequence sequence(1, 2, {1, 1, NAN, 1}, {1, 2, 3, 4}, q8);
    EXPECT_TRUE(std::isnan(sequence.attend({1, 1, 0}, 1, {1, 1})[0])) << q8;
  }
}

}  // namespace
}  // namespace llamarada::test
