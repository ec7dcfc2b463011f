// The kernels that work on one row at a time.
#include <algorithm>
#include <complex>
#include <numbers>
#include <numeric>

#include "kernels/cpu/embed.h"
#include "kernels/cpu/gate.h"
#include "kernels/cpu/rmsnorm.h"
#include "kernels/cpu/rope.h"
#include "kernels/cpu/sample.h"
#include "tests/support/close.h"
#include "tests/support/random.h"

namespace llamarada::test {
namespace {

using Floats = std::vector<float>;

TEST(Embed, ScalesEachTokensRow) {
  const OwnedTensor table = float_tensor({1, 2, 3, 4, 5, 6}, 3, 2);
  Floats out(4);
  cpu::embed(table, {{{0, 0, 2, 0}, {0, 1, 0, 0}}}, 10, out.data());
  EXPECT_EQ(out, (Floats{50, 60, 10, 20}));
}

TEST(RmsNorm, MatchesDoublePrecision) {
  for (const int dim : {1, 17, 172, 4096}) {
    for (const float size : {1e-3F, 1.0F, 1e6F}) {
      Floats x = random_floats(2 * dim, 1, size), expected;
      const Floats weight = random_floats(dim, 2);
      for (const float* row : {&x[0], &x[dim]}) {
        const double rms = std::sqrt(std::inner_product(row, row + dim, row, 0.0) / dim + 1e-5);
        for (int i = 0; i < dim; ++i) expected.push_back(row[i] / rms * weight[i]);
      }
      cpu::rmsnorm(x.data(), 2, weight, 1e-5F, x.data());
      EXPECT_TRUE(is_close(x, expected, 1e-6)) << dim << " values near " << size;
    }
  }
}

TEST(Rope, TurnsItsPairsAndNothingElseAtAnyPosition) {
  constexpr int kHeadDim = 16, kPairs = 6;
  const Floats frequencies = make_config({.n_rope_pairs = kPairs}).ropes[0].frequencies;
  for (const RopePairing pairing : {RopePairing::kNeighbours, RopePairing::kHalves}) {
    for (const int position : {0, 1, 100'000, 1'000'003}) {
      Floats heads = random_floats(2 * kHeadDim, 3), expected = heads;
      for (float* head : {&expected[0], &expected[kHeadDim]}) {
        for (int i = 0; i < kPairs; ++i) {
          const bool halves = pairing == RopePairing::kHalves;
          float &a = head[halves ? i : 2 * i], &b = head[halves ? i + kPairs : 2 * i + 1];
          const float angle = static_cast<float>(position) * frequencies[i];
          const auto turned = std::complex<double>(a, b) * std::polar<double>(1.5, angle);
          a = static_cast<float>(turned.real());
          b = static_cast<float>(turned.imag());
        }
      }
      cpu::Turn turns[kPairs];
      cpu::rope_turns(position, frequencies, 1.5F, turns);
      cpu::rope(heads.data(), 2, kHeadDim, turns, pairing);
      EXPECT_TRUE(is_close(heads, expected, 3e-7)) << position;
    }
  }
}

double silu(double x) { return x / (1 + std::exp(-x)); }

double gelu_tanh(double x) {
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

TEST(Gate, MatchesDoublePrecision) {
  for (const auto& [activation, exact] :
       {std::pair{Activation::kSilu, &silu}, {Activation::kGeluTanh, &gelu_tanh}}) {
    for (const float size : {1.0F, 50.0F, 1e5F}) {
      constexpr int kWidth = 37;
      const Floats gate_up = random_floats(4 * kWidth, 4, size);
      Floats hidden(2 * kWidth), expected;
      for (const float* row : {&gate_up[0], &gate_up[2 * kWidth]}) {
        for (int i = 0; i < kWidth; ++i) expected.push_back(exact(row[i]) * row[kWidth + i]);
      }
      cpu::gate(activation, gate_up.data(), 2, kWidth, hidden.data());
      EXPECT_TRUE(is_close(hidden, expected, 1e-6)) << size;
    }
  }
}

// The steps of kernels/sampling.h, by sorting.
Token sample_by_sorting(const Floats& logits, const Sampling& sampling, int position) {
  Floats kept = logits;
  std::ranges::sort(kept, std::greater{});
  const auto odds = [&](float logit) { return log_odds(sampling, logit, kept.front()); };
  if (sampling.top_k > 0)
    std::erase_if(kept, [k = kept[sampling.top_k - 1]](float x) { return x < k; });

  float threshold = kept.back();
  if (sampling.has_top_p()) {
    uint64_t total = 0, mass = 0;
    for (const float logit : kept) total += mass_of(odds(logit));
    for (size_t i = 0; mass < top_p_mass(sampling, total); ++i) {
      threshold = kept[i];
      mass += mass_of(odds(threshold));
    }
  }

  Floats scores;
  for (Token token = 0; const float logit : logits) {
    const float score = gumbel_score(odds(logit), noise_key(sampling, position), token++);
    scores.push_back(logit >= threshold && passes_min_p(sampling, odds(logit)) ? score : -INFINITY);
  }
  return static_cast<Token>(std::ranges::max_element(scores) - scores.begin());
}

TEST(Sample, FollowsItsDefinition) {
  const Sampling samplings[] = {{},
                                {.top_p = 0.9F},
                                {.temperature = 3, .top_p = 0.02F},
                                {.top_p = 0.99999F},
                                {.temperature = 0.7F, .top_k = 40, .top_p = 0.5F, .min_p = 0.1F}};
  for (int seed = 0; seed < 60; ++seed) {
    Floats logits = random_floats(1001, seed, std::pow(3.0F, seed % 5 - 2.0F));
    if (seed % 2 == 0) {
      for (float& logit : logits) logit = std::round(logit * 8) / 8;  // ties
    }
    for (Sampling sampling : samplings) {
      sampling.seed = seed;
      ASSERT_EQ(cpu::sample(logits, sampling, seed), sample_by_sorting(logits, sampling, seed))
          << "seed " << seed << ", top-p " << sampling.top_p;
    }
  }
}

TEST(Sample, ReportsThatEveryTokenIsBanned) {
  EXPECT_EQ(cpu::sample({{1, 2}}, {}, 0, {{{0, -INFINITY}, {1, -INFINITY}}}), kNonFiniteLogits);
}

}  // namespace
}  // namespace llamarada::test
