// The shared library, through its public headers.
#include <gmock/gmock.h>

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <new>
#include <thread>

#include "llamarada/engine.h"
#include "llamarada/llamarada.h"
#include "tests/support/data.h"

namespace {
// Of this thread's allocations, those from the first figure up to the second fail.
thread_local int64_t first_refused = 0, end_refused = 0, n_allocations = 0;
}  // namespace

void* operator new(size_t size, std::align_val_t alignment) {
  const int64_t index = n_allocations++;
  const bool is_refused = index >= first_refused && index < end_refused;
  void* memory = nullptr;
  if (is_refused || posix_memalign(&memory, static_cast<size_t>(alignment), size) != 0) {
    throw std::bad_alloc();
  }
  return memory;
}
void* operator new(size_t size) { return operator new(size, std::align_val_t{16}); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { std::free(memory); }
void operator delete(void* memory, size_t, std::align_val_t) noexcept { std::free(memory); }

namespace llamarada::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;
using Tokens = std::vector<Token>;

constexpr std::string_view kOnce = "Once upon a time";  // 5 tokens with BOS

class Library : public testing::Test {
 protected:
  void SetUp() override {
    REQUIRE_TEST_DATA();
    model_ = data_file("stories260K/stories260K.bin");
    tokenizer_ = data_file("stories260K/tok512.bin");
    options_ = {.source = {model_, tokenizer_}, .device = Device::kCpu};
    options_.backend.n_threads = 1;
  }

  std::string model_, tokenizer_;
  EngineOptions options_;
};

TEST_F(Library, RefusesSettingsThatTheCommandLineWouldHave) {
  const auto expect_refusal = [&](const char* name, auto field, auto value) {
    EngineOptions options = options_;
    options.*field = value;
    EXPECT_THAT([&] { Engine{options}; }, ThrowsMessage<std::runtime_error>(HasSubstr(name)));
  };
  expect_refusal("model_context is 0", &EngineOptions::model_context, 0);
  expect_refusal("rope_theta is 0", &EngineOptions::rope_theta, 0);
  expect_refusal("rope_llama3_factor is -1", &EngineOptions::rope_llama3_factor, -1);
  expect_refusal("norm_eps is nan", &EngineOptions::norm_eps,
                 std::numeric_limits<float>::quiet_NaN());
}

TEST_F(Library, ACallbackThatRunsTheEngineFailsOnlyItsRequest) {
  Engine engine(options_);
  const Request plain = {.prompt = {1}, .max_tokens = 3};
  Request nested = plain;
  nested.on_token = [&](Token) { return engine.run(plain).n_generated > 0; };
  EXPECT_THAT([&] { engine.run(nested); },
              ThrowsMessage<std::runtime_error>(HasSubstr("submit the request instead")));
  EXPECT_EQ(engine.run(plain).n_generated, 3);
}

TEST_F(Library, OneEnginesThreadsAreNotTheNextsDefault) {
  EngineOptions by_default = options_;
  by_default.backend.n_threads = 0;
  const std::string device = Engine(by_default).info().device;
  Engine(options_).run({.prompt = {1, 2, 3}, .max_tokens = 3});
  EXPECT_EQ(Engine(by_default).info().device, device);
}

TEST_F(Library, AnyAllocationMayFailAndLeaveTheEngineUsable) {
  options_.backend.n_slots = 2;
  Tokens sampled;
  sampled.reserve(100);
  const Request request = {.prompt = Tokens(66, 300),  // past one page
                           .sampling = {.top_k = 40, .top_p = 0.9F, .repetition_penalty = 1.1F},
                           .max_tokens = 3,
                           .on_token = [&](Token token) { return sampled.push_back(token), true; }};
  Engine(options_).run(request);
  const Tokens expected = sampled;

  for (const int64_t n_refused : {1, 1 << 30}) {
    bool has_failed = true;
    for (int n_granted = 0; has_failed; ++n_granted) {
      Engine engine(options_);
      std::vector<Request> batch(2, request);
      first_refused = n_allocations + n_granted, end_refused = first_refused + n_refused;
      try {
        engine.run(std::move(batch));
        has_failed = false;
      } catch (const std::bad_alloc&) {
        has_failed = true;
      }
      end_refused = 0;
      ASSERT_EQ(has_failed, n_allocations > first_refused) << n_granted;
      ASSERT_TRUE(has_failed || n_granted > 0);
      sampled.clear();
      engine.run(request);
      ASSERT_EQ(sampled, expected) << n_granted;
    }
  }
}

TEST_F(Library, AStreamNeedsNoCallbackToStop) {
  Engine engine(options_);
  Request request = {.prompt = engine.tokenize(kOnce), .sampling = {.temperature = 0}};
  stream_text(request, engine.tokenizer(), {.stops = {"little"}});
  const Outcome outcome = engine.run(request);
  EXPECT_EQ(outcome.finish, Finish::kStopped);
  EXPECT_EQ(outcome.n_generated, 5);
}

TEST_F(Library, LogprobsCoverTheWholeVocabularyByDefault) {
  Engine engine(options_);
  const auto scores = [&](const LogprobOptions& options) {
    std::vector<double> logprobs;
    Request request = {.prompt = {1, 400}, .max_tokens = 2};
    report_logprobs(request, options,
                    [&](Logprob chosen, auto) { logprobs.push_back(chosen.logprob); });
    engine.run(request);
    return logprobs;
  };
  EXPECT_THAT(scores({}), testing::ElementsAre(testing::Lt(0), testing::Lt(0)));
  EXPECT_EQ(scores({}), scores({.n_tokens = 512}));
  for (const int n_tokens : {-1, 513}) {
    EXPECT_THAT([&] { scores({.n_tokens = n_tokens}); },
                ThrowsMessage<std::runtime_error>(HasSubstr("n_tokens")));
  }
  EXPECT_THAT([&] { scores({.n_tokens = 400, .with_prompt = true}); },
              ThrowsMessage<std::runtime_error>(HasSubstr("token 400")));
}

TEST_F(Library, ReportsItsLoadAndSpeed) {
  Engine engine(options_);
  const Request request = {.prompt = {1}, .max_tokens = 3, .n_guesses = 0};
  engine.submit(request);
  EXPECT_EQ(engine.load().n_waiting, 1);
  EXPECT_EQ(engine.speed(engine.run(std::vector{request})).tokens_per_step, 1);
  EXPECT_EQ(engine.load().n_idle_pages, engine.info().n_pages);
}

class CApi : public Library {
 protected:
  struct Seen {
    llamarada_engine* engine = nullptr;
    std::string text;
    Tokens tokens, likeliest;
    std::vector<int> positions;
  };

  void SetUp() override {
    Library::SetUp();
    if (IsSkipped() || HasFailure()) return;
    const llamarada_options options = {.model = model_.c_str(),
                                       .tokenizer = tokenizer_.c_str(),
                                       .device = LLAMARADA_CPU,
                                       .context = 100,
                                       .n_threads = 1};
    engine_ = seen_.engine = llamarada_open(&options);
    ASSERT_NE(engine_, nullptr) << llamarada_error();
    size_t count = 0;
    int32_t* tokens = llamarada_tokenize(engine_, kOnce.data(), kOnce.size(), &count);
    prompt_.assign(tokens, tokens + count);
    llamarada_free(tokens);

    ASSERT_TRUE(llamarada_new_request(engine_, &request_));
    request_.temperature = 0;
    request_.starts_text = false;
    request_.user = &seen_;
    request_.on_text = [](const char* text, size_t size, void* seen) {
      static_cast<Seen*>(seen)->text.append(text, size);
    };
    request_.on_token = [](int32_t token, void* seen) {
      static_cast<Seen*>(seen)->tokens.push_back(token);
      return true;
    };
  }
  void TearDown() override { llamarada_close(engine_); }

  bool generate() {
    seen_ = {engine_};
    return llamarada_generate(engine_, prompt_.data(), prompt_.size(), &request_, &outcome_);
  }

  llamarada_engine* engine_ = nullptr;
  Tokens prompt_;
  llamarada_request request_ = {};
  llamarada_outcome outcome_ = {};
  Seen seen_;
};

TEST_F(CApi, DecodesWhatItTokenized) {
  size_t size = 0;
  char* text = llamarada_decode(engine_, prompt_.data(), prompt_.size(), &size);
  EXPECT_EQ(text, kOnce);
  EXPECT_EQ(size, kOnce.size());
  llamarada_free(text);

  const Token unknown = 512;
  EXPECT_EQ(llamarada_decode(engine_, &unknown, 1, &size), nullptr);
  EXPECT_THAT(llamarada_error(), HasSubstr("512"));
}

TEST_F(CApi, AChatGoesThroughTheTemplate) {
  const llamarada_message message = {"user", "Hi"};
  size_t count = 0, size = 0;
  int32_t* tokens = llamarada_tokenize_chat(engine_, &message, 1, &count);
  ASSERT_NE(tokens, nullptr) << llamarada_error();
  char* text = llamarada_decode(engine_, tokens, count, &size);
  EXPECT_STREQ(text, "[INST] Hi [/INST]");
  llamarada_free(text);
  llamarada_free(tokens);
}

TEST_F(CApi, SamplesAsTheCppApiDoes) {
  request_.temperature = 1.5F, request_.top_k = 30, request_.top_p = 0.95F, request_.min_p = 0.01F;
  request_.repetition_penalty = 1.2F, request_.presence_penalty = 0.3F;
  request_.frequency_penalty = 0.1F, request_.seed = 7, request_.max_tokens = 60;
  ASSERT_TRUE(generate());

  Engine engine(options_);
  Request request = engine.new_request(prompt_);
  request.sampling = {1.5F, 30, 0.95F, 0.01F, 1.2F, 0.3F, 0.1F, 0, 7};
  request.max_tokens = 60;
  Tokens expected;
  request.on_token = [&](Token token) { return expected.push_back(token), true; };
  engine.run(request);
  EXPECT_EQ(seen_.tokens, expected);
  EXPECT_EQ(outcome_.n_generated, 60);
}

TEST_F(CApi, EndsAtAStopStringOrAFullContext) {
  ASSERT_TRUE(generate());
  EXPECT_EQ(outcome_.finish, LLAMARADA_CONTEXT_FULL);
  EXPECT_EQ(outcome_.n_generated, llamarada_context(engine_) - 4);

  const char* stop = "re wa";
  request_.stops = &stop, request_.n_stops = 1;
  ASSERT_TRUE(generate());
  EXPECT_EQ(outcome_.finish, LLAMARADA_STOPPED);
  EXPECT_EQ(seen_.text, ", the");
}

TEST_F(CApi, LogitsAreThoseThatGaveTheTokens) {
  request_.max_tokens = 3;
  request_.on_logits = [](int position, const float* logits, size_t n_logits, void* user) {
    auto& seen = *static_cast<Seen*>(user);
    EXPECT_EQ(n_logits, 512);
    seen.positions.push_back(position);
    seen.likeliest.push_back(std::max_element(logits, logits + n_logits) - logits);
  };
  ASSERT_TRUE(generate());
  EXPECT_THAT(seen_.positions, testing::ElementsAre(4, 5, 6));
  EXPECT_EQ(seen_.likeliest, seen_.tokens);

  request_.logits_from = 2;
  ASSERT_TRUE(generate());
  EXPECT_THAT(seen_.positions, testing::ElementsAre(2, 3, 4, 5, 6));
}

TEST_F(CApi, AnotherThreadCancelsOnlyTheGenerationUnderWay) {
  request_.on_token = [](int32_t, void* seen) {
    std::jthread(llamarada_cancel, static_cast<Seen*>(seen)->engine).join();
    return true;
  };
  ASSERT_TRUE(generate());
  EXPECT_EQ(outcome_.finish, LLAMARADA_CANCELLED);
  EXPECT_EQ(outcome_.n_generated, 1);

  request_.on_token = nullptr, request_.max_tokens = 5;
  ASSERT_TRUE(generate());
  EXPECT_EQ(seen_.text, ", there was a little");
}

TEST_F(CApi, ANullPointerIsNamed) {
  const auto expect_refusal = [](auto result, const std::string& name) {
    EXPECT_FALSE(result) << name;
    EXPECT_THAT(llamarada_error(), testing::StartsWith(name + " is NULL"));
  };
  size_t count = 0;
  const Token bos = 1;
  const llamarada_message no_role = {nullptr, "Hi"}, no_content = {"user", nullptr};
  expect_refusal(llamarada_open(nullptr), "options");
  expect_refusal(llamarada_context(nullptr), "engine");
  expect_refusal(llamarada_tokenize(engine_, nullptr, 1, &count), "text");
  expect_refusal(llamarada_tokenize(nullptr, "a", 1, &count), "engine");
  expect_refusal(llamarada_tokenize(engine_, "a", 1, nullptr), "n_tokens");
  expect_refusal(llamarada_tokenize_chat(engine_, nullptr, 1, &count), "messages");
  expect_refusal(llamarada_tokenize_chat(engine_, &no_role, 1, &count), "a role");
  expect_refusal(llamarada_tokenize_chat(engine_, &no_content, 1, &count), "a content");
  expect_refusal(llamarada_decode(engine_, nullptr, 1, &count), "tokens");
  expect_refusal(llamarada_decode(engine_, &bos, 1, nullptr), "size");
  expect_refusal(llamarada_new_request(engine_, nullptr), "request");
  expect_refusal(llamarada_generate(nullptr, &bos, 1, &request_, nullptr), "engine");
  expect_refusal(llamarada_generate(engine_, nullptr, 1, &request_, nullptr), "prompt");
  expect_refusal(llamarada_generate(engine_, &bos, 1, nullptr, nullptr), "request");
  request_.n_stops = 1;
  expect_refusal(generate(), "stops");
  const char* stop = nullptr;
  request_.stops = &stop;
  expect_refusal(generate(), "a stop string");
  llamarada_cancel(nullptr);

  char* nothing = llamarada_decode(engine_, nullptr, 0, &count);
  EXPECT_STREQ(nothing, "");
  llamarada_free(nothing);
}

TEST_F(CApi, AFailureIsNamedAndLeavesTheEngineUsable) {
  request_.max_tokens = 5, request_.top_p = 2;
  EXPECT_FALSE(generate());
  EXPECT_THAT(llamarada_error(), HasSubstr("top-p is 2"));
  request_.top_p = 1.0000001F;
  EXPECT_FALSE(generate());
  EXPECT_THAT(llamarada_error(), HasSubstr("top-p is 1.0000001;"));

  request_.top_p = 1;
  first_refused = n_allocations, end_refused = std::numeric_limits<int64_t>::max();
  const bool has_worked = generate();
  const char* cause = llamarada_error();
  end_refused = 0;
  EXPECT_FALSE(has_worked);
  EXPECT_THAT(cause, HasSubstr("out of memory"));

  ASSERT_TRUE(generate());
  EXPECT_EQ(seen_.text, ", there was a little");
}

}  // namespace
}  // namespace llamarada::test
