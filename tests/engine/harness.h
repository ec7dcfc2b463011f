// A scheduler, and a record of what each request got from it.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <deque>
#include <string>
#include <utility>

#include "src/engine/scheduler.h"
#include "tests/engine/fake_backend.h"
#include "tests/support/random.h"

namespace llamarada::test {

struct Record {
  std::vector<Token> prompt, reply;
  uint64_t seed = 0;
  std::optional<Outcome> outcome;
  std::atomic<bool> cancel = false;

  std::string error() const {
    try {
      if (outcome && outcome->error) std::rethrow_exception(outcome->error);
    } catch (const std::exception& thrown) {
      return thrown.what();
    }
    return "";
  }
};

class Harness {
 public:
  Harness(Backend& backend, const Config& config) : scheduler(backend, config), backend_(backend) {}

  // The request's own on_token still runs, after the token is recorded.
  Record& submit(Request request) {
    Record& record = records.emplace_back();
    record.prompt = request.prompt;
    record.seed = request.sampling.seed;
    record.reply.reserve(scheduler.context());
    request.cancel = &record.cancel;
    request.on_token = [&record, next = std::move(request.on_token)](Token token) {
      record.reply.push_back(token);
      return !next || next(token);
    };
    request.on_finish = [&record](const Outcome& outcome) {
      EXPECT_FALSE(record.outcome) << "finished twice";
      record.outcome = outcome;
    };
    scheduler.submit(std::move(request));
    return record;
  }

  void step(int n_steps) {
    for (int i = 0; i < n_steps; ++i) scheduler.step();
  }

  void drain() {
    for (int i = 0; i < 1'000'000 && !scheduler.is_idle(); ++i) scheduler.step();
    ASSERT_TRUE(scheduler.is_idle());
    EXPECT_EQ(scheduler.load().n_idle_pages, backend_.info().n_pages) << "a page has leaked";
  }

  Record& run(Request request) {
    Record& record = submit(std::move(request));
    drain();
    return record;
  }

  Scheduler scheduler;
  std::deque<Record> records;

 private:
  Backend& backend_;
};

struct FakeDevice {
  FakeBackend backend;
};

class FakeHarness : public FakeDevice, public Harness {
 public:
  explicit FakeHarness(const FakeShape& shape = {})
      : FakeDevice{FakeBackend(shape)}, Harness(backend, backend.config()) {}

  // For EXPECT_TRUE: it ended for this reason, with the first `n_tokens` that the model gives.
  testing::AssertionResult got(const Record& record, int n_tokens,
                               Finish finish = Finish::kTokenLimit) const {
    if (!record.outcome) return testing::AssertionFailure() << "it has not finished";
    if (record.outcome->finish != finish) {
      return testing::AssertionFailure()
             << "it finished as " << static_cast<int>(record.outcome->finish) << record.error();
    }
    if (record.reply != backend.reply_to(record.prompt, record.seed, n_tokens)) {
      return testing::AssertionFailure() << "its " << record.reply.size() << " tokens are wrong";
    }
    return testing::AssertionSuccess();
  }
};

// Prompts of one `variant` are prefixes of one another. None holds FakeBackend::kPoison.
inline std::vector<Token> prompt_of(int n_tokens, int variant = 1) {
  std::vector<Token> tokens = random_tokens(n_tokens, 200, variant);
  for (Token& token : tokens) token += 10;
  return tokens;
}

inline std::vector<Token> joined(std::vector<Token> first, const std::vector<Token>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace llamarada::test
