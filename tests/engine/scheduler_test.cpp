// The scheduler on the fake back end, which keeps several steps in flight as a GPU does.
#include <cmath>
#include <cstdlib>
#include <new>
#include <numeric>
#include <random>

#include "src/base/error.h"
#include "tests/engine/harness.h"

namespace {
thread_local int n_allocations = 0;
}

void* operator new(size_t size) {
  ++n_allocations;
  if (void* memory = std::malloc(size)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }

namespace llamarada::test {
namespace {

using testing::HasSubstr;
using Chunks = std::vector<std::pair<int, int>>;

TEST(Decode, KeepsTheDeviceBusyAndLaunchesNoStepPastTheLimit) {
  FakeHarness h;
  EXPECT_TRUE(h.got(h.run({.prompt = prompt_of(10), .max_tokens = 300}), 300));
  EXPECT_EQ(h.backend.calls.launches, 300);
  EXPECT_EQ(h.backend.calls.most_in_flight, 4);
  EXPECT_EQ(h.backend.calls.starved, 1);
  EXPECT_EQ(h.backend.calls.set_rows, 1);
}

TEST(Decode, ATokenCostsNoAllocationAndNoCallButLaunchAndCollect) {
  FakeHarness h;
  const Record& record = h.submit({.prompt = prompt_of(10), .max_tokens = 500});
  h.step(5);
  const FakeBackend::Calls before = h.backend.calls;
  const int allocations_before = n_allocations;
  h.step(4 * kPageSize);
  EXPECT_EQ(n_allocations, allocations_before);
  EXPECT_EQ(record.reply.size(), 5 + 4 * kPageSize);
  EXPECT_EQ(h.backend.calls.mappings, before.mappings + 4);
  EXPECT_EQ(h.backend.calls.set_rows, before.set_rows);
  EXPECT_EQ(h.backend.calls.others, before.others);
}

TEST(Decode, NothingIsShownAfterAnEndTokenOrAStop) {
  FakeHarness h;
  const std::vector<Token> reply = h.backend.reply_to(prompt_of(10), 0, 21);
  const Record& ended = h.run({.prompt = prompt_of(10), .end_tokens = {3, reply[20]}});
  EXPECT_TRUE(h.got(ended, 20, Finish::kEndToken));
  EXPECT_EQ(ended.outcome->n_generated, 21);
  const auto until = [&](Token token) { return token != reply[8]; };
  EXPECT_TRUE(h.got(h.run({.prompt = prompt_of(10), .on_token = until}), 9, Finish::kStopped));
}

TEST(Decode, TheLastPositionOfTheContextStillSamples) {
  FakeHarness h({.context = 100, .n_pages = 2});
  EXPECT_TRUE(h.got(h.run({.prompt = prompt_of(10)}), 91, Finish::kContextFull));
  EXPECT_TRUE(h.got(h.run({.prompt = prompt_of(100)}), 1, Finish::kContextFull));
  EXPECT_TRUE(h.got(h.run({.prompt = prompt_of(1), .max_tokens = 1}), 1));
  EXPECT_TRUE(h.got(h.run({.prompt = prompt_of(1), .max_tokens = 0}), 0));
}

TEST(Submit, RefusesABadRequestAndGoesOn) {
  FakeHarness h({.context = 100});
  const std::pair<Request, const char*> cases[] = {
      {{.prompt = prompt_of(101)}, "has 101 tokens and the context holds 100"},
      {{.prompt = {}}, "empty"},
      {{.prompt = {1000}}, "token 1000"},
      {{.prompt = {-1}}, "token -1"},
      {{.prompt = {1}, .sampling = {.temperature = NAN}}, "temperature"},
      {{.prompt = {1}, .sampling = {.top_p = 1.5F}}, "top-p"},
      {{.prompt = {1}, .sampling = {.repetition_penalty = 0}}, "repetition penalty"},
      {{.prompt = {1}, .biases = {{1000, 1}}}, "token 1000"},
      {{.prompt = {1}, .biases = {{5, INFINITY}}}, "bias"},
      {{.prompt = {1}, .biases = {{5, 1}, {5, 2}}}, "two logit biases"},
      {{.prompt = {1}, .max_tokens = -1}, "token limit"},
  };
  for (const auto& [request, message] : cases) {
    EXPECT_THAT([&] { h.scheduler.submit(request); },
                testing::ThrowsMessage<Error>(HasSubstr(message)));
  }
  EXPECT_TRUE(h.got(h.run({.prompt = prompt_of(5), .max_tokens = 5}), 5));
}

TEST(Prefill, ChunksFollowPositionsAndLeaveTheLastTokenToDecode) {
  FakeHarness h;
  h.run({.prompt = prompt_of(300), .max_tokens = 1});
  EXPECT_EQ(h.backend.calls.chunks, (Chunks{{0, 128}, {128, 256}, {256, 299}}));

  h.submit({.prompt = prompt_of(1, 2), .max_tokens = 50});
  h.step(3);
  h.backend.calls.chunks.clear();
  h.run({.prompt = joined(prompt_of(100), prompt_of(200, 3)), .max_tokens = 1});
  EXPECT_EQ(h.backend.calls.chunks, (Chunks{{100, 128}, {128, 256}, {256, 299}}));
}

TEST(Prefill, ALongPromptStallsNeitherAStreamNorAShortPrompt) {
  FakeHarness h;
  const Record& stream = h.submit({.prompt = prompt_of(5, 1), .max_tokens = 100});
  h.step(1);
  const Record& long_one = h.submit({.prompt = prompt_of(1000, 2), .max_tokens = 1});
  const Record& short_one = h.submit({.prompt = prompt_of(20, 3), .max_tokens = 9});
  h.step(7);
  EXPECT_EQ(stream.reply.size(), 8);
  EXPECT_FALSE(short_one.reply.empty());
  EXPECT_TRUE(long_one.reply.empty());
  h.drain();
  EXPECT_TRUE(h.got(long_one, 1));
}

TEST(Batch, EqualRequestsShareEveryStep) {
  FakeHarness h({.context = 256, .n_slots = 64, .n_pages = 256});
  for (int i = 0; i < 64; ++i) h.submit({.prompt = prompt_of(200, i), .max_tokens = 40});
  h.drain();
  for (const Record& record : h.records) EXPECT_TRUE(h.got(record, 40));
  EXPECT_EQ(h.backend.calls.launches, 40);
  EXPECT_EQ(h.backend.calls.most_rows, 64);
}

TEST(PrefixCache, ARepeatComputesOnlyItsLastToken) {
  FakeHarness h;
  for (const int size : {65, 66, 128, 129, 200}) {
    h.run({.prompt = prompt_of(size, size), .max_tokens = 70});
    h.backend.calls.chunks.clear();
    const Record& repeat = h.run({.prompt = prompt_of(size, size), .max_tokens = 70});
    EXPECT_TRUE(h.got(repeat, 70));
    EXPECT_EQ(repeat.outcome->n_cached, size - 1);
    EXPECT_EQ(h.backend.calls.chunks, Chunks{});
  }
}

TEST(PrefixCache, AChatKeepsItsReplyAndRewindsEvenWithNoPageToSpare) {
  FakeHarness h({.context = 128, .n_slots = 1, .n_pages = 2});
  const auto turn = [&](std::vector<Token> prompt) -> Record& {
    return h.run({.prompt = std::move(prompt), .max_tokens = 20, .reuse = Reuse::kAnyPrefix});
  };
  const Record& first = turn(prompt_of(30));
  const Record& second = turn(joined(joined(first.prompt, first.reply), prompt_of(30, 2)));
  EXPECT_EQ(second.outcome->n_cached, 49);
  const Record& third = turn(joined(joined(second.prompt, second.reply), {1, 2}));
  EXPECT_EQ(third.outcome->n_cached, 99);
  const Record& rewound = turn(joined(prompt_of(25), std::vector<Token>(60, 1)));
  EXPECT_EQ(rewound.outcome->n_cached, 25);
  for (const Record& record : h.records) EXPECT_TRUE(h.got(record, 20));
}

TEST(PrefixCache, AShortPrefixOrARequestThatOptsOutIsComputedAfresh) {
  FakeHarness h;
  const auto n_cached = [&](std::vector<Token> prompt, Reuse reuse) {
    return h.run({.prompt = std::move(prompt), .max_tokens = 1, .reuse = reuse}).outcome->n_cached;
  };
  n_cached(prompt_of(200), Reuse::kNothing);
  EXPECT_EQ(n_cached(prompt_of(200), Reuse::kLongPrefix), 0);
  EXPECT_EQ(n_cached(prompt_of(200), Reuse::kNothing), 0);
  EXPECT_EQ(n_cached(joined(prompt_of(63), {1, 1}), Reuse::kLongPrefix), 0);
  EXPECT_EQ(n_cached(joined(prompt_of(64), {2, 2}), Reuse::kLongPrefix), 64);
}

TEST(PrefixCache, ChoicesOfOnePromptReadItOnce) {
  FakeHarness h;
  for (const uint64_t seed : {1, 2, 3, 4}) {
    h.submit({.prompt = prompt_of(300), .sampling = {.seed = seed}, .max_tokens = 30});
  }
  h.drain();
  for (const Record& record : h.records) EXPECT_TRUE(h.got(record, 30));
  EXPECT_EQ(h.backend.calls.chunks, (Chunks{{0, 128}, {128, 256}, {256, 299}}));
}

TEST(PrefixCache, TheLeastRecentlyUsedPromptGoesFirst) {
  FakeHarness h({.context = 256, .n_pages = 5});
  const auto n_cached = [&](int variant) {
    return h.run({.prompt = prompt_of(128, variant), .max_tokens = 1}).outcome->n_cached;
  };
  for (const int variant : {1, 2, 1, 3}) n_cached(variant);
  EXPECT_EQ(n_cached(1), 127);
  EXPECT_EQ(n_cached(2), 0);
}

TEST(Pause, ASequenceGetsItsPagesBackAndIsNotComputedAgain) {
  FakeHarness h({.context = 320, .n_pages = 6});
  for (int i = 0; i < 3; ++i) h.submit({.prompt = prompt_of(20, i), .max_tokens = 280});
  h.drain();
  for (const Record& record : h.records) EXPECT_TRUE(h.got(record, 280));
  EXPECT_GT(h.scheduler.load().n_pauses, 0);
  EXPECT_EQ(h.backend.calls.reads, h.backend.calls.writes);
  EXPECT_EQ(h.backend.calls.chunks, Chunks(3, {0, 19}));
}

TEST(Cancel, EndsWorkWhileQueuedInPrefillOrDecoding) {
  FakeHarness h({.n_slots = 2});
  Record& decoding = h.submit({.prompt = prompt_of(5, 1)});
  Record& reading = h.submit({.prompt = prompt_of(1000, 2)});
  Record& queued = h.submit({.prompt = prompt_of(5, 3)});
  h.step(3);
  const size_t n_chunks = h.backend.calls.chunks.size();
  decoding.cancel = reading.cancel = queued.cancel = true;
  h.step(1);
  EXPECT_TRUE(h.got(decoding, 3, Finish::kCancelled));
  EXPECT_TRUE(h.got(reading, 0, Finish::kCancelled));
  EXPECT_TRUE(h.got(queued, 0, Finish::kCancelled));
  EXPECT_EQ(h.scheduler.load().n_idle_pages, 64);
  EXPECT_EQ(h.backend.calls.chunks.size(), n_chunks);
}

TEST(LongRope, CrossingTheOriginalContextComputesEveryKeyAgain) {
  FakeHarness h({.long_rope_after = 100});
  EXPECT_TRUE(h.got(h.run({.prompt = prompt_of(90), .max_tokens = 40}), 40));
  EXPECT_EQ(h.backend.calls.chunks, (Chunks{{0, 89}, {0, 100}}));
  EXPECT_EQ(h.backend.calls.launches, 40);
  for (const int size : {99, 100, 101, 150}) {
    EXPECT_TRUE(h.got(h.run({.prompt = prompt_of(size), .max_tokens = 5}), 5)) << size;
  }
}

TEST(Logits, ComeOnceForEachPositionAskedForDespiteTheCacheAndLongRope) {
  FakeHarness h({.max_chunk = 512, .long_rope_after = 603});
  h.run({.prompt = prompt_of(600), .max_tokens = 1});
  std::vector<int> positions, expected(509);
  std::iota(expected.begin(), expected.end(), 100);
  const auto on_logits = [&](int position, std::span<const float> logits) {
    EXPECT_EQ(logits.size(), FakeBackend::kVocabSize);
    EXPECT_EQ(logits.back(), position);
    positions.push_back(position);
  };
  const Record& beside = h.submit({.prompt = prompt_of(5, 2), .max_tokens = 30});
  EXPECT_TRUE(h.got(
      h.run(
          {.prompt = prompt_of(600), .max_tokens = 10, .on_logits = on_logits, .logits_from = 100}),
      10));
  EXPECT_EQ(positions, expected);
  EXPECT_TRUE(h.got(beside, 30));
}

TEST(Failure, EndsOnlyTheRequestThatItTouches) {
  FakeHarness h;
  const Record& poisoned = h.submit({.prompt = {1, FakeBackend::kPoison, 2}});
  const Record& throwing =
      h.submit({.prompt = {1}, .on_token = [](Token) -> bool { fail("full"); }});
  const Record& late = h.submit({.prompt = {1}, .max_tokens = 2, .on_last = [] { fail("late"); }});
  EXPECT_TRUE(h.got(h.run({.prompt = prompt_of(5), .max_tokens = 30}), 30));
  EXPECT_TRUE(h.got(poisoned, 0, Finish::kFailed));
  EXPECT_THAT(poisoned.error(), HasSubstr("position 2 are not finite"));
  EXPECT_EQ(throwing.error(), "full");
  EXPECT_TRUE(h.got(late, 2, Finish::kFailed));
}

TEST(Failure, OfTheDeviceEndsWhatRunsAndLeavesTheSchedulerUsable) {
  FakeHarness h({.n_slots = 1});
  const Record& running = h.submit({.prompt = prompt_of(5, 1)});
  const Record& queued = h.submit({.prompt = prompt_of(5, 2), .max_tokens = 10});
  h.step(6);
  h.backend.fail_next_launch = true;
  h.drain();
  EXPECT_EQ(running.error(), "the device failed");
  EXPECT_TRUE(h.got(queued, 10));
}

TEST(Soak, MixedRequestsInTooSmallACacheAllGetTheirText) {
  int64_t n_pauses = 0, n_right_guesses = 0;
  for (int round = 0; round < 8; ++round) {
    FakeHarness h({.context = 400,
                   .n_slots = 6,
                   .n_pages = 7 + round,
                   .max_chunk = 48,
                   .max_in_flight = 1 + round % 4,
                   .long_rope_after = round % 2 * 150,
                   .echo_percent = round % 3 * 47});
    std::mt19937 random(round);
    const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
    std::vector<int> limits;
    for (int i = 0; i < 60; ++i) {
      limits.push_back(below(200));
      h.submit({.prompt = joined(prompt_of(1 + below(160), below(3)), prompt_of(below(40), i)),
                .sampling = {.seed = random() % 2},
                .max_tokens = limits.back(),
                .reuse = static_cast<Reuse>(below(3)),
                .n_guesses = below(4) == 0 ? std::optional(below(8)) : std::nullopt});
      h.step(below(40));
      if (below(4) == 0) h.records[std::max(i - below(8), 0)].cancel = true;
    }
    h.drain();
    for (size_t i = 0; i < limits.size(); ++i) {
      const Record& record = h.records[i];
      EXPECT_TRUE(record.outcome->finish == Finish::kCancelled && record.cancel
                      ? h.got(record, static_cast<int>(record.reply.size()), Finish::kCancelled)
                      : h.got(record, limits[i]))
          << "round " << round << ", request " << i;
    }
    n_pauses += h.scheduler.load().n_pauses;
    n_right_guesses += h.backend.calls.right_guesses;
  }
  EXPECT_GT(n_pauses, 20);
  EXPECT_GT(n_right_guesses, 1000);
}

}  // namespace
}  // namespace llamarada::test
