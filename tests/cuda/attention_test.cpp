// Decode and prefill attention, with the norm, RoPE and append before them, against the CPU's.
#include "kernels/cuda/attention.h"

#include <cmath>
#include <numeric>

#include "kernels/cpu/attention.h"
#include "kernels/cpu/rmsnorm.h"
#include "kernels/cpu/rope.h"
#include "kernels/speculation.h"
#include "tests/cuda/gpu_test.h"

namespace llamarada::test {
namespace {

using cuda::KvFormat;

struct Case {
  int n_heads = 4, n_kv_heads = 2, head_dim = 64;
  int length = 100;  // the last positions are attended by prefill, and the very last by decode too
  int window = 0;
  int n_pairs = 0;  // 0: head_dim / 2
  RopePairing pairing = RopePairing::kNeighbours;
  bool norms = false;
  int most_decoded = 2 * kMaxCheckedRows;

  int q_dim() const { return n_heads * head_dim; }
  int qkv_dim() const { return (n_heads + 2 * n_kv_heads) * head_dim; }
};

class GpuAttention : public GpuTest {
 protected:
  static constexpr float kEps = 1e-6F, kMagnitude = 1.1F;
  static constexpr int kMostChecked = 150;

  void check(const Case& c, KvFormat format, Values qkv = {}) {
    SCOPED_TRACE(testing::Message()
                 << c.n_heads << "/" << c.n_kv_heads << " heads of " << c.head_dim << ", length "
                 << c.length << ", format " << static_cast<int>(format));
    if (qkv.empty()) qkv = random_floats(int64_t{c.length} * c.qkv_dim(), c.length);
    prepare(c);
    const int count = std::min(c.length, kMostChecked);
    const Values expected = on_cpu(c, format, qkv, count);
    // Queries, keys, weights and values are each rounded once.
    const double tolerance = format == KvFormat::kFloat32 ? 2e-5 : 4 * kBfloat16Rounding;

    cuda::Attention all = on_gpu(c, format, qkv);
    const auto last = [&](int n_rows) {
      cuda::Attention part = all;
      part.rows += c.length - n_rows;
      part.qkv = from_row(all.qkv, c.length - n_rows);
      part.n_rows = n_rows;
      part.out = unwritten(n_rows, c.q_dim(), true);
      return part;
    };

    // A step starts without its own keys and values.
    const cuda::SplitScratch scratch(gpu, kMaxCheckedRows, c.n_heads, c.n_kv_heads, c.head_dim);
    const int n_decoded = std::min(c.length, c.most_decoded);
    const auto decode = [&](int at_once) {
      all.cache.pages = unwritten_pages(all.cache);
      cuda::Attention earlier = all;
      earlier.n_rows = c.length - n_decoded;
      if (earlier.n_rows > 0) append(gpu, earlier);
      Values outputs;
      for (int left = n_decoded; left > 0; left -= at_once) {
        cuda::Attention step = last(left);
        step.n_rows = std::min(at_once, left);
        gpu.synchronize();
        attend_decode(gpu, step, scratch);
        std::ranges::copy(read(step.out, step.n_rows, c.q_dim()), std::back_inserter(outputs));
      }
      return outputs;
    };
    const Values one_by_one = decode(1);
    EXPECT_TRUE(is_close(one_by_one, std::span(expected).last(n_decoded * c.q_dim()), tolerance));
    for (const int at_once : {3, kMaxCheckedRows}) {
      EXPECT_TRUE(is_identical(decode(at_once), one_by_one)) << at_once;
    }

    const cuda::Attention chunk = last(count);
    append(gpu, chunk);
    attend_chunk(gpu, chunk);
    EXPECT_TRUE(is_close(read(chunk.out, count, c.q_dim()), expected, tolerance));
  }

 private:
  void prepare(const Case& c) {
    rows_.clear();
    for (int position = 0; position < c.length; ++position) rows_.push_back({0, position, 0, 0});
    table_.resize(ceil_div(c.length, kPageSize));
    std::iota(table_.rbegin(), table_.rend(), 0);
    frequencies_.resize(c.n_pairs > 0 ? c.n_pairs : c.head_dim / 2);
    for (size_t i = 0; i < frequencies_.size(); ++i) {
      frequencies_[i] =
          std::pow(1e4F, -static_cast<float>(i) / static_cast<float>(frequencies_.size()));
    }
    q_norm_ = random_floats(c.head_dim, 1, 0.2F, 1);
    k_norm_ = random_floats(c.head_dim, 2, 0.2F, 1);
  }

  static float scale(const Case& c) { return 1 / std::sqrt(static_cast<float>(c.head_dim)); }

  Values on_cpu(const Case& c, KvFormat format, Values qkv, int count) const {
    cpu::KvCache cache{.n_kv_heads = c.n_kv_heads,
                       .head_dim = c.head_dim,
                       .q8 = format == KvFormat::kQ8,
                       .page_tables = table_.data(),
                       .table_size = static_cast<int>(table_.size())};
    cache.page_stride = cache.layer_bytes();
    std::vector<std::byte> pages(cache.page_stride * table_.size());
    cache.data = pages.data();
    std::vector<cpu::Turn> turns(frequencies_.size());
    for (const Row& row : rows_) {
      float* q = &qkv[int64_t{row.position} * c.qkv_dim()];
      float* k = q + c.q_dim();
      if (c.norms) {
        cpu::rmsnorm(q, c.n_heads, q_norm_, kEps, q);
        cpu::rmsnorm(k, c.n_kv_heads, k_norm_, kEps, k);
      }
      cpu::rope_turns(row.position, frequencies_, kMagnitude, turns.data());
      cpu::rope(q, c.n_heads + c.n_kv_heads, c.head_dim, turns, c.pairing);
      append_kv(cache, row, k, k + c.n_kv_heads * c.head_dim);
    }
    Values out(count * c.q_dim());
    cpu::attend({c.n_heads, scale(c), c.window}, cache, std::span(rows_).last(count),
                &qkv[int64_t{c.length - count} * c.qkv_dim()], c.qkv_dim(), out.data());
    return out;
  }

  std::byte* unwritten_pages(const cuda::KvCache& cache) {
    return to_device(std::vector(cache.page_bytes() * table_.size(), std::byte{0xff}));
  }

  cuda::Attention on_gpu(const Case& c, KvFormat format, const Values& qkv) {
    const cuda::KvCache cache{format,  c.n_kv_heads,      c.head_dim,
                              nullptr, to_device(table_), static_cast<int>(table_.size())};
    return {.cache = cache,
            .n_heads = c.n_heads,
            .scale = scale(c),
            .window = c.window,
            .rotation = {to_device(frequencies_), nullptr, static_cast<int>(frequencies_.size()),
                         kMagnitude, c.pairing},
            .q_norm = c.norms ? to_device(q_norm_) : nullptr,
            .k_norm = c.norms ? to_device(k_norm_) : nullptr,
            .eps = kEps,
            .rows = to_device(rows_),
            .qkv = floats(qkv, c.qkv_dim()),
            .queries = to_device(std::vector<std::byte>(sizeof(float) * c.length * c.n_heads *
                                                        cuda::padded_head_dim(c.head_dim)))};
  }

  std::vector<Row> rows_;
  std::vector<int32_t> table_;
  Values frequencies_, q_norm_, k_norm_;
};

constexpr KvFormat kFormats[] = {KvFormat::kBfloat16, KvFormat::kFloat32, KvFormat::kQ8};

TEST_F(GpuAttention, EveryHeadSizeAndGroup) {
  const Case cases[] = {
      {.n_heads = 8, .n_kv_heads = 4, .head_dim = 8},
      {.n_heads = 9, .n_kv_heads = 3, .head_dim = 64, .length = 1},
      {.n_heads = 3,
       .n_kv_heads = 3,
       .head_dim = 96,
       .length = 65,
       .n_pairs = 36,
       .pairing = RopePairing::kHalves},
      {.n_heads = 14,
       .n_kv_heads = 2,
       .head_dim = 128,
       .length = 257,
       .pairing = RopePairing::kHalves,
       .norms = true},
      {.n_heads = 4, .n_kv_heads = 1, .head_dim = 256, .length = 400, .window = 300, .norms = true},
      {.n_heads = 19, .n_kv_heads = 1, .head_dim = 70, .length = 700, .window = 17},
  };
  for (const KvFormat format : kFormats) {
    for (const Case& c : cases) check(c, format);
  }
  gpu.n_sms = 2;  // so that a sequence's rows share blocks
  for (const Case& c : cases) check(c, KvFormat::kBfloat16);
}

// Few enough launches for tools/sanitize.sh to watch them all.
TEST_F(GpuAttention, BrieflyOnEachKernel) {
  for (const KvFormat format : {KvFormat::kBfloat16, KvFormat::kQ8}) {
    check({.n_heads = 2, .n_kv_heads = 1, .length = 674, .norms = true, .most_decoded = 3}, format);
  }
}

TEST_F(GpuAttention, LongContextsAreSplit) {
  for (const KvFormat format : kFormats) {
    check({.n_heads = 32, .n_kv_heads = 8, .head_dim = 128, .length = 2500}, format);
    check({.n_heads = 17, .n_kv_heads = 1, .length = 5000, .window = 4096}, format);
  }
}

TEST_F(GpuAttention, RopeHoldsAtPosition100000) {
  check({.n_heads = 1, .n_kv_heads = 1, .head_dim = 8, .length = 100'001, .window = 40},
        KvFormat::kFloat32);
}

TEST_F(GpuAttention, ScoresFarBelowZeroStayUniform) {
  // Only the first pair turns, and it is left at zero; the rest give every score -120.
  const Case c{.n_heads = 1, .n_kv_heads = 1, .head_dim = 16, .n_pairs = 1};
  Values qkv = random_floats(c.length * c.qkv_dim(), 1);
  for (int position = 0; position < c.length; ++position) {
    float* q = &qkv[position * c.qkv_dim()];
    std::fill_n(q, 32, 0.0F);
    q[5] = 24;
    q[16 + 5] = -20;
  }
  for (const KvFormat format : kFormats) check(c, format, qkv);
}

}  // namespace
}  // namespace llamarada::test
