// What any back end promises of guesses: they change how many tokens a step gives, and never which.
#include <gmock/gmock.h>

#include <numeric>

#include "src/base/error.h"
#include "tests/cpu/device.h"
#include "tests/support/close.h"

namespace llamarada::test {
namespace {

using enum WeightType;
using Counts = std::vector<int>;

constexpr int kVocabSize = Shape{}.vocab_size;
const Tokens kPrompt = random_tokens(900, kVocabSize, 7);

// A sequence that continues the start of kPrompt.
struct Text {
  int n_prompt = 0;
  Sampling sampling = {};
  std::vector<LogitBias> biases = {};

  Tokens prompt() const { return {kPrompt.begin(), kPrompt.begin() + n_prompt}; }
};

// Greedy, sampled, or sampled with penalties that change which guesses are right. Biases keep it to
// a few tokens, so that lookup is often right and often wrong.
Text text_of(int n_prompt, int seed) {
  const Sampling kinds[] = {{.temperature = 0, .frequency_penalty = seed % 2 == 0 ? 0 : 0.2F},
                            {.temperature = 0.8F, .top_p = 0.9F},
                            {.top_k = 20,
                             .repetition_penalty = 1.1F,
                             .presence_penalty = 0.3F,
                             .frequency_penalty = 0.1F}};
  Text text{n_prompt, kinds[seed % 3], {{5, 9}, {90, 8}, {200, 7}}};
  text.sampling.seed = seed;
  text.sampling.choice = seed % 2;
  return text;
}

struct Reply {
  Tokens tokens;
  Counts counts;  // of each step
  Floats logits;  // of a plain step after them, which depend on every key and value written
};

// Runs a step for each element of `guesses`, with as many in flight as may be. Text i is in slot i.
std::vector<Reply> run(const Driver& driver, const std::vector<Text>& texts, const Counts& guesses,
                       int first_slot = 0) {
  std::vector<Row> rows;
  for (int slot = first_slot; const Text& text : texts) {
    driver->set_sampling(slot, text.sampling, text.biases, text.prompt(), {});
    rows.push_back({slot++, text.n_prompt - 1, text.prompt().back(), 0});
  }
  driver->set_rows(rows);

  std::vector<Reply> replies(texts.size());
  for (size_t launched = 0, collected = 0; collected < guesses.size(); ++collected) {
    while (launched < std::min(guesses.size(), collected + driver->info().max_in_flight)) {
      driver->launch(guesses[launched++]);
    }
    for (auto reply = replies.begin(); const Sampled& step : driver->collect()) {
      std::ranges::copy(step.tokens(), std::back_inserter(reply->tokens));
      reply++->counts.push_back(step.count);
    }
  }
  driver->launch(0);
  driver->collect();
  for (int row = 0; Reply& reply : replies) reply.logits = driver.logits(row++);
  return replies;
}

// What lookup gives each step of a text, worked out the slow way.
Counts lookup_counts(const Text& text, const Tokens& reply, const Counts& guesses) {
  Tokens history = text.prompt();
  history.insert(history.end(), reply.begin(), reply.end());
  Counts counts;
  for (int position = text.n_prompt - 1; const int n_guesses : guesses) {
    Match best;
    for (int end = 0; end < position; ++end) {
      best = Match::of_rank(std::max(best.rank(), match_at(history.data(), position, end).rank()));
    }
    const auto token_of = [&](int row) {
      return guess_from(history.data(), position, best, row - 1);
    };
    counts.push_back(count_accepted(&history.at(position + 1), n_guesses, token_of));
    position += counts.back();
  }
  return counts;
}

OwnedModel with_noise(OwnedModel model) {
  const Floats factors = random_floats(model.config.dim, 3, 0.3F, 1);
  std::ranges::transform(model.weights.final_norm, factors, model.weights.final_norm.begin(),
                         std::multiplies{});
  return model;
}

class Speculation : public DeviceTest {
 protected:
  // The same model twice: one is given guesses, and the other never.
  struct Pair {
    Driver guessing, plain;
    bool has_draft = false;
    int n_right = 0, n_wrong = 0;  // guesses; those after a wrong one do not count
    int longest = 0;               // tokens in a step

    double share_right() const { return n_right / static_cast<double>(n_right + n_wrong); }

    void prefill(int slot, int n_tokens) const {
      for (int position = 0; position < n_tokens; position += 200) {
        const auto chunk = std::span(kPrompt).subspan(position, std::min(200, n_tokens - position));
        for (const Driver* driver : {&guessing, &plain}) driver->prefill(slot, position, chunk);
      }
    }

    // The texts' prompts must be in the cache.
    void compare(const std::vector<Text>& texts, const Counts& guesses) {
      const std::vector<Reply> replies = run(guessing, texts, guesses);
      for (int slot = 0; const Reply& reply : replies) {
        const Text& text = texts[slot];
        SCOPED_TRACE(formatted("seed {} after {} tokens, first with {} guesses", text.sampling.seed,
                               text.n_prompt, guesses[0]));
        const Reply expected = run(plain, {text}, Counts(reply.tokens.size(), 0), slot++)[0];
        ASSERT_EQ(reply.tokens, expected.tokens);
        ASSERT_TRUE(is_identical(reply.logits, expected.logits));
        if (!has_draft) {
          ASSERT_EQ(reply.counts, lookup_counts(text, reply.tokens, guesses));
        }
        for (size_t step = 0; step < guesses.size(); ++step) {
          n_right += reply.counts[step] - 1;
          n_wrong += reply.counts[step] <= guesses[step];
          longest = std::max(longest, reply.counts[step]);
        }
      }
    }

    // Each fixed number of guesses and a changing one, with each kind of sampling.
    void compare_seeds(int n_seeds) {
      prefill(0, 40);
      for (int seed = 0; seed < n_seeds && !HasFailure(); ++seed) {
        const int n_guesses = seed % kMaxCheckedRows;
        compare({text_of(41, seed)}, n_guesses > 0
                                         ? Counts(14, n_guesses)
                                         : Counts{7, 0, 1, 0, 0, 5, 2, 7, 7, 0, 3, 6, 4, 1});
      }
    }
  };

  static Pair load_pair(const Model& model, const Model* draft, BackendOptions options = {}) {
    options.n_threads = 1;
    Driver plain = load(model, options);
    options.draft = draft;
    return {load(model, options), std::move(plain), draft != nullptr};
  }
};
INSTANTIATE_FOR_DEVICES(Speculation);

TEST_P(Speculation, LookupLeavesTheTextAlone) {
  for (const WeightType type : {kF32, kBF16, kQ4_K}) {
    const OwnedModel model = random_model(make_config(), {.types = {type}});
    Pair pair = load_pair(model, nullptr);
    pair.compare_seeds(24);
    EXPECT_GT(pair.n_right, 50);
    EXPECT_GT(pair.n_wrong, 50);
    EXPECT_EQ(pair.longest, kMaxCheckedRows);
  }
}

TEST_P(Speculation, ADraftThatMostlyAgreesLeavesTheTextAlone) {
  const OwnedModel model = random_model(make_config(), {.types = {kBF16}}),
                   draft = with_noise(model);
  Pair pair = load_pair(model, &draft);
  pair.compare_seeds(24);
  EXPECT_GT(pair.share_right(), 0.7);
  EXPECT_GT(pair.n_wrong, 20);
  EXPECT_EQ(pair.longest, kMaxCheckedRows);
}

TEST_P(Speculation, ADraftOfAnotherShapeLeavesTheTextAlone) {
  const OwnedModel model = random_model(make_config(), {.types = {kBF16}});
  // Its vocabulary is padded further, or lacks the last few of the prompt's and the model's ids.
  for (const auto& [vocab_size, type] :
       {std::pair{kVocabSize + 19, kF32}, {kVocabSize - 45, kQ8_0}}) {
    const Shape shape{.dim = 64,
                      .hidden_dim = 96,
                      .n_heads = 2,
                      .n_kv_heads = 1,
                      .head_dim = 32,
                      .vocab_size = vocab_size,
                      .n_layers = 3,
                      .max_context = 50,
                      .window = 9};
    const OwnedModel draft = random_model(make_config(shape), {.types = {type}, .seed = 2});
    Pair pair = load_pair(model, &draft);
    EXPECT_GT(pair.guessing->info().page_bytes, pair.plain->info().page_bytes);
    pair.compare_seeds(12);
    pair.compare({{.n_prompt = 41}}, Counts(30, 3));
    EXPECT_GT(pair.n_right, 10);
    EXPECT_GT(pair.n_wrong, 50);
  }
}

// Only rounding can part the two, if the draft has every position, the sampler and its noise.
TEST_P(Speculation, AModelIsNearlyAlwaysRightAboutItself) {
  const OwnedModel model = random_model(make_config());
  Pair pair = load_pair(model, &model);
  pair.prefill(0, 40);
  for (const uint64_t seed : {1, 2, 3}) {
    pair.compare({{41, {.temperature = 0.3F, .seed = seed}}}, {7, 0, 0, 1, 7, 0, 3, 7, 7, 2, 7, 7});
  }
  pair.compare({{1, {.temperature = 0.3F}}}, Counts(5, 4));
  EXPECT_GT(pair.share_right(), 0.98);
}

TEST_P(Speculation, ADraftsKeysMoveWithTheirPages) {
  const OwnedModel model = random_model(make_config());
  const Driver driver = load(model, {.draft = &model});
  driver.prefill(0, 0, std::span(kPrompt).first(100));
  std::vector<std::byte> swapped(driver->info().page_bytes);
  driver->read_page(0, swapped);
  driver->write_page(6, swapped);
  driver->copy_page(1, 7);
  const Text text{101, {.temperature = 0}};
  const Reply original = run(driver, {text}, Counts(3, 7))[0];
  driver->map_pages(0, 0, std::vector{6, 7});
  const Reply moved = run(driver, {text}, Counts(3, 7))[0];
  EXPECT_GT(original.tokens.size(), 16);
  EXPECT_EQ(moved.counts, original.counts);
  EXPECT_EQ(moved.tokens, original.tokens);
}

TEST_P(Speculation, ABrokenDraftOnlyGuessesWrong) {
  const OwnedModel model = random_model(make_config());
  OwnedModel draft = model;
  draft.weights.final_norm[3] = NAN;
  Pair pair = load_pair(model, &draft);
  pair.compare_seeds(3);
  EXPECT_EQ(pair.n_right, 0);
  pair.compare({{.n_prompt = 41, .biases = {{0, 100}}}}, {7});
  EXPECT_EQ(pair.n_right, 7);
}

TEST_P(Speculation, NonFiniteLogitsEndAStep) {
  OwnedModel model = random_model(make_config());
  model.weights.final_norm[3] = NAN;
  EXPECT_EQ(run(load(model), {{.n_prompt = 1}}, {3, 7})[0].tokens, Tokens(2, kNonFiniteLogits));
}

TEST_P(Speculation, SequencesShareAStep) {
  const OwnedModel model = random_model(make_config(), {.types = {kQ4_K, kBF16}}),
                   draft = with_noise(model);
  for (const Model* guesser : std::initializer_list<const Model*>{nullptr, &draft}) {
    Pair pair = load_pair(model, guesser, {.n_slots = 9});
    std::vector<Text> texts;
    for (const int n_prompt : {60, 1, 185, 2, 30, 31, 32, 33, 34}) {
      const int slot = static_cast<int>(texts.size());
      pair.prefill(slot, n_prompt - 1);
      texts.push_back(text_of(n_prompt, slot));
    }
    const auto first = [&](int count) { return std::vector(texts.begin(), texts.begin() + count); };
    pair.compare(first(2), {3, 3, 1, 0, 2, 3, 3, 3, 2, 3, 3, 3});
    pair.compare(first(3), Counts(20, 1));
    pair.compare(first(4), {1, 1, 0, 1, 1, 1, 0, 0, 1, 1, 1, 1});
    pair.compare(texts, Counts(5, 0));
    EXPECT_GT(pair.n_right, 20);
    EXPECT_GT(pair.n_wrong, 5);
  }
}

// Of tiles, pages, windows and the GPU's splits of attention, with the boundary after each row.
TEST_P(Speculation, AStepMayCrossAnyBoundary) {
  const Config full = make_config({.max_context = 1024});
  const Config windowed =
      make_config({.n_heads = 8, .head_dim = 32, .max_context = 1024, .window = 70});
  const std::tuple<const Config&, WeightType, KvType> variants[] = {
      {full, kBF16, KvType::kNative},
      {full, kF32, KvType::kNative},
      {full, kQ8_0, KvType::kQ8},
      {windowed, kBF16, KvType::kNative},
      {windowed, kQ4_K, KvType::kQ8}};
  for (const auto& [config, type, kv] : variants) {
    SCOPED_TRACE(formatted("{}, window {}, q8 {}", name_of(type), config.layers[0].window,
                           kv == KvType::kQ8));
    const OwnedModel model = random_model(config, {.types = {type}}), draft = with_noise(model);
    Pair pair = load_pair(model, &draft, {.kv = kv});
    pair.prefill(0, 896);
    // Backwards, since a reply overwrites the rest of the prompt.
    for (const int boundary : {896, 768, 640, 582, 512, 192, 134, 70, 64, 16}) {
      for (int before = 1; before < kMaxCheckedRows && !HasFailure(); ++before) {
        if (boundary == 70 && before == 7) break;
        pair.compare({text_of(boundary - before + 1, boundary + before)},
                     {before % 2 == 0 ? before : 7});
      }
    }
    EXPECT_GT(pair.n_right, 100);
    EXPECT_GT(pair.n_wrong, 5);
  }
}

TEST_P(Speculation, LookupFindsAMatchFarBack) {
  const OwnedModel model = random_model(make_config({.max_context = 1024}), {.types = {kBF16}});
  Pair pair = load_pair(model, nullptr);
  pair.prefill(0, 620);
  for (const int n_prompt : {621, 490, 170}) {
    pair.compare({text_of(n_prompt, 1)}, Counts(30, 5));
    // Its tokens come from all over the prompt.
    pair.compare({{n_prompt, {.temperature = 0}}}, Counts(30, 2));
  }
  EXPECT_GT(pair.n_right, 30);
  EXPECT_GT(pair.n_wrong, 30);
}

TEST_P(Speculation, RefusesGuessesThatDoNotFit) {
  const OwnedModel model = random_model(make_config());
  const Driver driver = load(model, {.context = 100, .n_slots = 2});
  const auto refusal = [](const char* cause) {
    return testing::ThrowsMessage<Error>(testing::HasSubstr(cause));
  };
  driver.prefill(0, 0, std::span(kPrompt).first(96));
  driver->set_rows({{{0, 0, 1, 0}, {1, 0, 1, 0}}});
  EXPECT_THAT([&] { driver->launch(4); }, refusal("number of guesses"));
  EXPECT_THAT([&] { driver->launch(-1); }, refusal("number of guesses"));
  EXPECT_THAT([&] { driver->set_sampling(0, {}, {}, kPrompt, {}); }, refusal("length"));
  driver->set_rows({{{0, 96, 1, 0}}});
  EXPECT_THAT([&] { driver->launch(4); }, refusal("position"));
  driver->launch(3);
  EXPECT_GE(driver->collect()[0].count, 1);
}

}  // namespace
}  // namespace llamarada::test
