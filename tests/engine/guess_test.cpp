// The scheduler's guesses, on the fake back end with a text that echoes itself.
#include "kernels/cpu/lookup.h"
#include "src/base/error.h"
#include "tests/engine/harness.h"

namespace llamarada::test {
namespace {

// Those that the policy chooses, and the most that there is room for.
class Guesses : public testing::TestWithParam<std::optional<int>> {
 protected:
  static Request asked(Request request) {
    request.n_guesses = GetParam();
    return request;
  }
};
INSTANTIATE_TEST_SUITE_P(Are, Guesses, testing::Values(std::nullopt, 7),
                         [](const auto& test) { return test.param ? "fixed" : "chosen"; });

double tokens_per_step(const Record& record) {
  return record.outcome->n_generated / static_cast<double>(record.outcome->n_steps);
}

TEST_P(Guesses, SaveStepsAndKeepTheDeviceBusyWithAShortQueue) {
  FakeHarness h({.echo_percent = 95});
  const Record& record = h.submit(asked({.prompt = prompt_of(30), .max_tokens = 900}));
  while (record.reply.size() < 850) h.step(1);
  EXPECT_EQ(h.backend.calls.starved, 1);
  h.drain();
  EXPECT_TRUE(h.got(record, 900));
  EXPECT_GT(tokens_per_step(record), 3);
  EXPECT_EQ(h.backend.calls.most_in_flight_with_guesses, 2);
  EXPECT_LT(h.backend.calls.right_guesses, h.backend.calls.guesses);
}

TEST_P(Guesses, StopAtEveryTokenLimitAndAtTheEndOfTheContext) {
  for (int n = 50; n < 70; ++n) {
    FakeHarness h({.context = 78 + n, .n_pages = 3, .echo_percent = 100});
    EXPECT_TRUE(h.got(h.run(asked({.prompt = prompt_of(30), .max_tokens = n})), n));
    EXPECT_TRUE(h.got(h.run(asked({.prompt = prompt_of(79)})), n, Finish::kContextFull));
    for (const Record& record : h.records) EXPECT_GT(tokens_per_step(record), 2);
  }
}

TEST_P(Guesses, ShowNothingAfterAStopAndLeaveTheCacheRight) {
  for (int n = 40; n < 60; ++n) {
    FakeHarness h({.echo_percent = 100});
    const auto until = [n_left = n](Token) mutable { return --n_left > 0; };
    const Record& stopped = h.run(asked({.prompt = prompt_of(80), .on_token = until}));
    EXPECT_TRUE(h.got(stopped, n, Finish::kStopped));
    EXPECT_GT(tokens_per_step(stopped), 2);

    const std::vector<Token> longer = joined(joined(stopped.prompt, stopped.reply), {1, 2, 3});
    const Record& next = h.run(asked({.prompt = longer, .max_tokens = 30}));
    EXPECT_EQ(next.outcome->n_cached, 80 + n - 1);
    EXPECT_TRUE(h.got(next, 30));
  }
}

TEST_P(Guesses, ShowNothingAfterAnEndTokenThatWasGuessed) {
  // The prompt repeats, so lookup has a long match from the start.
  const std::vector<Token> period = prompt_of(FakeBackend::kEchoDistance);
  const std::vector<Token> prompt = joined(joined(period, period), period);
  for (int n = 3; n < FakeBackend::kEchoDistance; ++n) {
    FakeHarness h({.echo_percent = 100});
    const Record& ended = h.run(asked({.prompt = prompt, .end_tokens = {period[n]}}));
    EXPECT_TRUE(h.got(ended, n, Finish::kEndToken));
    EXPECT_EQ(ended.outcome->n_generated, n + 1);
    EXPECT_GT(h.backend.calls.right_guesses, 0);
  }
}

TEST_P(Guesses, NeverCrossIntoLongRope) {
  for (int after = 100; after < 116; ++after) {
    FakeHarness h({.long_rope_after = after, .echo_percent = 90});
    EXPECT_TRUE(h.got(h.run(asked({.prompt = prompt_of(30), .max_tokens = 150})), 150));
    EXPECT_EQ(h.backend.calls.chunks.back(), std::pair(0, after));
    EXPECT_GT(h.backend.calls.right_guesses, 30);
  }
}

TEST_P(Guesses, SurvivePauses) {
  FakeHarness h({.context = 320, .n_pages = 6, .echo_percent = 95});
  for (int i = 0; i < 3; ++i) h.submit(asked({.prompt = prompt_of(20, i), .max_tokens = 280}));
  h.drain();
  for (const Record& record : h.records) {
    EXPECT_TRUE(h.got(record, 280));
    EXPECT_GT(tokens_per_step(record), 1.3);
  }
  EXPECT_GT(h.scheduler.load().n_pauses, 0);
}

TEST_P(Guesses, LeaveTheLastPageToASequenceThatNeedsIt) {
  for (int n_prompt = 20; n_prompt < 40; ++n_prompt) {
    FakeHarness h({.context = 128, .n_pages = 3, .max_in_flight = 1, .echo_percent = 100});
    // It stops with its page full, though its guesses would go on to the next.
    const auto until = [n_left = kPageSize + 1 - n_prompt](Token) mutable { return --n_left > 0; };
    h.submit(asked({.prompt = prompt_of(n_prompt, 1), .on_token = until}));
    const Record& other = h.run(asked({.prompt = prompt_of(n_prompt + 1, 2), .max_tokens = 80}));
    EXPECT_TRUE(h.got(other, 80));
    EXPECT_EQ(h.scheduler.load().n_pauses, 0) << n_prompt;
  }
}

TEST_P(Guesses, WaitForASmallBatchAndForNobodyToWantLogits) {
  FakeHarness h({.n_slots = 5, .echo_percent = 100});
  for (int i = 0; i < 4; ++i) h.submit(asked({.prompt = prompt_of(20, i), .max_tokens = 50}));
  h.submit(asked({.prompt = prompt_of(20, 9), .max_tokens = 50}));
  h.drain();
  h.submit(asked({.prompt = prompt_of(20, 1), .max_tokens = 50}));
  h.run(asked({.prompt = prompt_of(20), .max_tokens = 50, .on_logits = [](int, auto) {}}));
  EXPECT_EQ(h.backend.calls.guesses, 0);

  for (int i = 0; i < 4; ++i) h.submit(asked({.prompt = prompt_of(20, i), .max_tokens = 50}));
  h.drain();
  EXPECT_GT(h.backend.calls.right_guesses, 4 * 10);
  for (const Record& record : h.records) EXPECT_TRUE(h.got(record, 50));
}

TEST(Policy, TextOnWhichLookupFailsGetsPlainStepsOnly) {
  for (const int n_prompt : {1, 300}) {
    FakeHarness h;
    EXPECT_TRUE(h.got(h.run({.prompt = prompt_of(n_prompt), .max_tokens = 700}), 700));
    EXPECT_EQ(h.backend.calls.guesses, 0) << n_prompt;
    EXPECT_EQ(h.backend.calls.most_in_flight, 4);
  }
}

TEST(Policy, ARequestCanTurnGuessesOff) {
  FakeHarness h({.echo_percent = 100});
  EXPECT_TRUE(h.got(h.run({.prompt = prompt_of(30), .max_tokens = 99, .n_guesses = 0}), 99));
  EXPECT_EQ(h.backend.calls.guesses, 0);
}

int chosen(const Forecast& forecast, float checking_cost, float guess_cost) {
  Yields yields{};
  forecast.add_yields(1, yields);
  return best_n_guesses(yields, kMaxCheckedRows - 1,
                        {.device = "", .checking_cost = checking_cost, .guess_cost = guess_cost});
}

TEST(Policy, LookupFollowsTheTextAndTheCosts) {
  Forecast forecast;
  std::vector<Token> text = prompt_of(100);
  const auto go_on_with = [&](const std::vector<Token>& more) {
    for (const Token token : more) {
      text.push_back(token);
      forecast.learn(text, 1, 0);
    }
  };
  go_on_with(prompt_of(20));
  EXPECT_EQ(chosen(forecast, 0.15F, 0.01F), 7);
  EXPECT_EQ(chosen(forecast, 0, 1), 0);
  go_on_with(prompt_of(20, 2));
  EXPECT_EQ(chosen(forecast, 0.15F, 0.01F), 0);
}

TEST(Policy, ADraftIsTriedWhereGuessesAreDear) {
  Forecast forecast(Guesser::kDraft);
  const std::vector<Token> text = prompt_of(10);
  const auto n_guesses = [&] { return chosen(forecast, 0.2F, 0.55F); };  // as on the CPU
  EXPECT_GT(n_guesses(), 0);
  for (int step = 0; step < 30; ++step) forecast.learn(text, 1, n_guesses());
  EXPECT_EQ(n_guesses(), 0);
  for (int step = 0; step < 1000; ++step) forecast.learn(text, n_guesses() + 1, n_guesses());
  EXPECT_EQ(n_guesses(), 7);
}

TEST(Lookup, TakesTheLongestMatchAndKeepsItsPlaceAfterAReplacedToken) {
  const auto guess = [](const std::vector<Token>& text) {
    return guess_from(text.data(), static_cast<int>(text.size()) - 1, cpu::best_match(text), 0);
  };
  EXPECT_EQ(guess({1, 2, 3, 9, 2, 4, 1, 2}), 3);
  EXPECT_EQ(guess({1, 2, 3, 9, 2, 4, 8, 2}), 4);  // the latest of equals
  EXPECT_EQ(guess({1, 2, 3, 4, 5, 1, 2, 99}), 4);
  EXPECT_EQ(guess({1, 2, 3, 4, 5, 8, 9, 3, 6, 1, 99, 3}), 4);
  EXPECT_EQ(guess({7}), 7);
}

TEST(Policy, ADraftGetsMoreGuessesTheBetterItDoesAndIsTriedAgainAfterFailing) {
  Forecast forecast(Guesser::kDraft);
  const std::vector<Token> text = prompt_of(10);
  const auto n_guesses = [&] { return chosen(forecast, 0.1F, 0.2F); };
  EXPECT_THAT(n_guesses(), testing::AllOf(testing::Ge(3), testing::Le(6)));
  for (int step = 0; step < 20; ++step) forecast.learn(text, n_guesses() + 1, n_guesses());
  EXPECT_EQ(n_guesses(), 7);

  for (int step = 0; step < 30; ++step) forecast.learn(text, 1, n_guesses());
  int n_tries = 0;
  for (int step = 0; step < 1000; ++step) {
    n_tries += n_guesses() > 0;
    forecast.learn(text, 1, n_guesses());
  }
  EXPECT_THAT(n_tries, testing::AllOf(testing::Ge(5), testing::Le(70)));
}

}  // namespace
}  // namespace llamarada::test
