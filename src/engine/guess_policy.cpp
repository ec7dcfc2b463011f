#include "src/engine/guess_policy.h"

#include <algorithm>
#include <bit>

#include "kernels/cpu/lookup.h"

namespace llamarada {
namespace {

// By a streak's length.
constexpr std::array<uint8_t, Match::kWindow + 1> kClassOf = {0, 1, 2, 3, 3, 3, 4, 4, 4,
                                                              4, 4, 4, 4, 4, 4, 4, 5};
// A little under SmolLM2-1.7B's on tests/engine/driver/tuning_prompts.txt. They are too low to pay
// without a streak, so a text on which lookup always fails gets no guesses.
constexpr std::array kFirstHitRates = {0.1F, 0.4F, 0.55F, 0.7F, 0.8F, 0.9F};
// High enough that a draft is tried on a CPU too, where guesses are dear.
constexpr float kFirstDraftHitRate = 0.85F;

constexpr float kLearningRate = 1.F / 16, kDraftLearningRate = 1.F / 32;
// Plain steps say nothing of a draft, so its rate creeps up until it is tried again.
constexpr float kForgettingRate = 1.F / 1024;
// Costs and hit rates are estimates, so guesses must promise this much more than a plain step.
constexpr float kLeastGain = 1.08F;

void move_towards(float target, float share, float& rate) { rate += share * (target - rate); }

}  // namespace

Forecast::Forecast(Guesser guesser) noexcept : guesser_(guesser), hit_rates_(kFirstHitRates) {
  if (guesser == Guesser::kDraft) hit_rates_.front() = kFirstDraftHitRate;
}

void Forecast::learn(std::span<const Token> tokens, int n_new, int n_guesses) {
  if (guesser_ == Guesser::kLookup) {
    learn_lookup(tokens, n_new);
  } else {
    learn_draft(n_new - 1, n_guesses);
  }
}

// Repeats the device's lookup for each token, and so learns from plain steps too.
void Forecast::learn_lookup(std::span<const Token> tokens, int n_new) {
  if (const auto before = tokens.first(tokens.size() - n_new); n_seen_ != before.size()) {
    const Match match = cpu::best_match(before);
    n_seen_ = before.size();
    streak_ = std::countl_one(match.agreement);
    source_ = before.size() > 1 ? match.end + 1 : 0;
  }
  while (n_seen_ < tokens.size()) {
    const bool hit = tokens[source_] == tokens[n_seen_++];
    move_towards(hit ? 1 : 0, kLearningRate, hit_rates_[kClassOf[streak_]]);
    streak_ = hit ? std::min(streak_ + 1, Match::kWindow) : 0;
    source_ = 1 + (hit ? source_ : cpu::best_match(tokens.first(n_seen_)).end);
  }
}

void Forecast::learn_draft(int n_right, int n_guesses) {
  float& rate = hit_rates_.front();
  if (n_guesses == 0) move_towards(1, kForgettingRate, rate);
  for (int i = 0; i < std::min(n_right + 1, n_guesses); ++i) {
    move_towards(i < n_right ? 1 : 0, kDraftLearningRate, rate);
  }
}

float Forecast::hit_rate(int streak) const {
  if (guesser_ == Guesser::kDraft) return hit_rates_.front();
  return hit_rates_[kClassOf[std::min(streak, Match::kWindow)]];
}

// Either today's streak lasts through the steps ahead, or the step starts just after a miss.
void Forecast::add_yields(int n_ahead, Yields& yields) const {
  float lasting = 1;
  for (int i = 0; i < n_ahead; ++i) lasting *= hit_rate(streak_ + i);
  float fresh = 1 - lasting, n_tokens = 0;
  for (int n = 0; n < kMaxCheckedRows; ++n) {
    n_tokens += lasting + fresh;
    yields[n] += n_tokens;
    lasting *= hit_rate(streak_ + n_ahead + n);
    fresh *= hit_rate(n);
  }
}

float step_cost(int n_guesses, const BackendInfo& info) {
  if (n_guesses == 0) return 1;
  return 1 + info.checking_cost + info.guess_cost * static_cast<float>(n_guesses);
}

int best_n_guesses(const Yields& yields, int most, const BackendInfo& info) {
  int best = 0;
  float best_speed = yields[0] * kLeastGain;
  for (int n = 1; n <= most; ++n) {
    const float speed = yields[n] / step_cost(n, info);
    if (speed <= best_speed) continue;
    best = n;
    best_speed = speed;
  }
  return best;
}

}  // namespace llamarada
