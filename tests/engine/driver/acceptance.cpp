// How many tokens a step gives on a trained model's text. Guesses never change a text, so it is
// generated once, and then replayed through the scheduler with any device's costs.
//
//   acceptance record MODEL DRAFT TEMPERATURE < PROMPTS > TEXTS
//   acceptance lookup|draft CHECKING_COST GUESS_COST < TEXTS
//
// In PROMPTS a line "== KIND" starts a chat message, and what precedes the first is a comment.
#include <algorithm>
#include <deque>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>

#include "kernels/cpu/lookup.h"
#include "kernels/cpu/sample.h"
#include "llamarada/engine.h"
#include "src/base/error.h"
#include "src/engine/scheduler.h"

namespace llamarada {
namespace {

constexpr int kMaxReply = 256, kContext = 2048, kBatch = 24;

struct Text {
  std::string kind;
  int n_prompt = 0;
  std::vector<Token> tokens;   // the prompt, then the reply without its end token
  std::vector<Token> drafted;  // for each token of the reply, what the draft samples in its place
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Text, kind, n_prompt, tokens, drafted)

Engine open(const std::string& model) {
  return Engine({.source = {model},
                 .conversion = Conversion::kQ8_0,
                 .backend = {.context = kContext, .n_slots = kBatch}});
}

std::vector<Text> read_prompts(const Engine& engine) {
  std::vector<std::pair<std::string, std::string>> messages;
  for (std::string line; std::getline(std::cin, line);) {
    if (line.starts_with("== ")) {
      messages.emplace_back(line.substr(3), "");
    } else if (!messages.empty()) {
      std::string& message = messages.back().second;
      message += message.empty() ? line : '\n' + line;
    }
  }
  std::vector<Text> texts;
  for (const auto& [kind, message] : messages) {
    const std::vector<Token> prompt = engine.tokenize_chat({{"user", message}});
    texts.push_back({kind, static_cast<int>(prompt.size()), prompt, {}});
  }
  return texts;
}

// A guess counts only if those before it were right, so one pass of the draft over the finished
// text gives every guess that matters.
void record(const std::string& model_name, const std::string& draft_name, float temperature) {
  Engine model = open(model_name), draft = open(draft_name);
  std::vector<Text> texts = read_prompts(model);
  const auto sampling_of = [&](const Text& text) {
    Sampling sampling = kDefaultSampling;
    sampling.temperature = temperature;
    sampling.seed = 1 + (&text - texts.data());
    return sampling;
  };

  std::vector<Request> batch;
  for (Text& text : texts) {
    Request& request = batch.emplace_back(model.new_request(text.tokens));
    request.sampling = sampling_of(text);
    request.max_tokens = kMaxReply;
    request.on_token = [&text](Token token) {
      text.tokens.push_back(token);
      return true;
    };
  }
  model.run(std::move(batch));

  for (Text& text : texts) {
    const auto guess = [&](int position, std::span<const float> logits) {
      text.drafted.push_back(
          cpu::sample(logits.first(draft.n_tokens()), sampling_of(text), position));
    };
    draft.run({.prompt = text.tokens,
               .max_tokens = 0,
               .on_logits = guess,
               .logits_from = text.n_prompt - 1});
    std::cout << nlohmann::json(text) << '\n';
  }
}

// A device with a GPU's queue of steps, whose model says one text and then token 0.
class Replay final : public Backend {
 public:
  Replay(Text text, Guesser guesser, const BackendInfo& info)
      : text_(std::move(text)), guesser_(guesser), info_(info) {
    text_.tokens.resize(info.context + 1);
    text_.drafted.resize(info.context + 1);
  }

  double time() const { return time_; }  // of the steps collected, in plain steps

  const BackendInfo& info() const override { return info_; }
  void set_rows(std::span<const Row> rows) override { position_ = rows.front().position; }

  void launch(int n_guesses) override {
    const Token* tokens = text_.tokens.data();
    const Match match = cpu::best_match(std::span(tokens, position_ + 1));
    const auto token_of = [&](int row) {
      return guesser_ == Guesser::kDraft ? text_.drafted[position_ + row - text_.n_prompt]
                                         : guess_from(tokens, position_, match, row - 1);
    };
    Sampled sampled{.count = count_accepted(tokens + position_ + 1, n_guesses, token_of)};
    std::copy_n(tokens + position_ + 1, sampled.count, sampled.places.begin());
    position_ += sampled.count;
    in_flight_.emplace_back(sampled, step_cost(n_guesses, info_));
  }

  std::span<const Sampled> collect() override {
    collected_ = in_flight_.front().first;
    time_ += in_flight_.front().second;
    in_flight_.pop_front();
    return {&collected_, 1};
  }

  void map_pages(int, int, std::span<const int32_t>) override {}
  void copy_page(int32_t, int32_t) override {}
  void read_page(int32_t, std::span<std::byte>) override {}
  void write_page(int32_t, std::span<const std::byte>) override {}
  void prefill(const Chunk&, std::span<float>) override {}
  void set_sampling(int, const Sampling&, std::span<const LogitBias>, std::span<const Token>,
                    std::span<const Token>) override {}
  void read_logits(int, std::span<float>) override {}
  void synchronize() override {}
  double measure_read_limit() override { return 0; }
  BusTraffic bus_traffic() const override { return {}; }

 private:
  Text text_;
  Guesser guesser_;
  BackendInfo info_;
  int position_ = 0;
  std::deque<std::pair<Sampled, float>> in_flight_;
  Sampled collected_;
  double time_ = 0;
};

// As in the closing statistics, a reply's first token and its step do not count.
struct Tally {
  double n_tokens = 0, n_steps = 0, time = 0;
  double slowest = kMaxCheckedRows;  // of the replies' speeds

  void add(const Text& text, Guesser guesser, const BackendInfo& info,
           std::optional<int> n_guesses) {
    const int n_reply = static_cast<int>(text.tokens.size()) - text.n_prompt;
    if (n_reply < 2) fail("a reply of kind {} is too short to measure", text.kind);
    Replay device(text, guesser, info);
    Config config;
    config.vocab_size = std::ranges::max(text.tokens) + 1;
    Scheduler scheduler(device, config, guesser);
    Outcome outcome;
    scheduler.submit({.prompt = {text.tokens.begin(), text.tokens.begin() + text.n_prompt},
                      .n_guesses = n_guesses,
                      .on_token = [n_left = n_reply](Token) mutable { return --n_left > 0; },
                      .on_finish = [&](const Outcome& ended) { outcome = ended; }});
    while (outcome.n_prompt == 0) scheduler.step();
    if (outcome.error) std::rethrow_exception(outcome.error);
    n_tokens += n_reply - 1;
    n_steps += outcome.n_steps - 1;
    time += device.time() - 1;
    slowest = std::min(slowest, (n_reply - 1) / (device.time() - 1));
  }
};

void replay(Guesser guesser, float checking_cost, float guess_cost) {
  const BackendInfo info{.device = "replay",
                         .context = 2 * kContext,
                         .n_slots = 1,
                         .n_pages = 2 * kContext / kPageSize,
                         .max_chunk = kContext,
                         .max_in_flight = 4,
                         .checking_cost = checking_cost,
                         .guess_cost = guess_cost};
  std::map<std::string, std::pair<Tally, Tally>> kinds;
  for (std::string line; std::getline(std::cin, line);) {
    const auto text = nlohmann::json::parse(line).get<Text>();
    auto& [chosen, most] = kinds[text.kind];
    chosen.add(text, guesser, info, std::nullopt);
    most.add(text, guesser, info, kMaxCheckedRows - 1);
  }
  std::cout << "| Kind | Tokens | A step | Always 7 guesses | Projected speed | Slowest reply |\n"
            << "|---|---|---|---|---|---|\n";
  for (const auto& [kind, tallies] : kinds) {
    const auto& [chosen, most] = tallies;
    std::cout << formatted("| {} | {} | {:.2f} | {:.2f} | {:.2f} | {:.3f} |\n", kind,
                           chosen.n_tokens, chosen.n_tokens / chosen.n_steps,
                           most.n_tokens / most.n_steps, chosen.n_tokens / chosen.time,
                           chosen.slowest);
  }
}

void run(const std::vector<std::string>& words) {
  if (words.size() == 4 && words[0] == "record") {
    record(words[1], words[2], std::stof(words[3]));
  } else if (words.size() == 3 && (words[0] == "lookup" || words[0] == "draft")) {
    replay(words[0] == "draft" ? Guesser::kDraft : Guesser::kLookup, std::stof(words[1]),
           std::stof(words[2]));
  } else {
    fail("expected record MODEL DRAFT TEMPERATURE, or lookup|draft CHECKING_COST GUESS_COST");
  }
}

}  // namespace
}  // namespace llamarada

int main(int argc, char** argv) {
  try {
    llamarada::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
