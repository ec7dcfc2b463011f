// How many guesses a step gets: as many as give the most tokens for the time.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "models/backend.h"

namespace llamarada {

enum class Guesser : uint8_t { kLookup, kDraft };

// Element n is how many tokens a step with n guesses is expected to give.
using Yields = std::array<float, kMaxCheckedRows>;

// How likely a sequence's guesses are to be right, learnt from its text as it comes.
class Forecast {
 public:
  explicit Forecast(Guesser guesser = Guesser::kLookup) noexcept;

  // A step with `n_guesses` has added the last `n_new` of `tokens`.
  void learn(std::span<const Token> tokens, int n_new, int n_guesses);

  // Adds this sequence's to `yields`, for a step behind others that give up to `n_ahead` tokens.
  void add_yields(int n_ahead, Yields& yields) const;

 private:
  void learn_lookup(std::span<const Token> tokens, int n_new);
  void learn_draft(int n_right, int n_guesses);
  float hit_rate(int streak) const;

  static constexpr int kClasses = 6;

  Guesser guesser_;
  // Of a guess whose forerunners were right: lookup's by the streak before it, a draft's in the
  // first.
  std::array<float, kClasses> hit_rates_;
  size_t n_seen_ = 0;  // tokens that the next two are about
  int streak_ = 0;     // how many of the last that lookup foresaw, in a row
  int source_ = 0;     // the position of the token that it expects next
};

// In plain steps.
float step_cost(int n_guesses, const BackendInfo& info);

// From 0 to `most`, for the summed yields of a step's sequences.
int best_n_guesses(const Yields& yields, int most, const BackendInfo& info);

}  // namespace llamarada
