#include "src/engine/engine.h"

#include <algorithm>
#include <future>
#include <random>
#include <utility>

#include "src/base/error.h"
#include "src/engine/draft.h"
#include "src/formats/chat_source.h"

namespace llamarada {
namespace {

// Each slot may come to fill a whole context of main memory.
constexpr int kCpuSlots = 4;

// The ids that both have. A model pads its vocabulary, and a tokenizer may end in
// added tokens that the model has no rows for, as Gemma 3 1B's does.
int n_common_tokens(const Vocabulary& vocabulary, int vocab_size) {
  const int n_pieces = static_cast<int>(vocabulary.pieces.size());
  const int n_common = std::min(n_pieces, vocab_size);
  const bool lacks_text = std::ranges::count(std::span(vocabulary.pieces).subspan(n_common),
                                             PieceKind::kNormal, &Piece::kind) > 0;
  if (lacks_text || vocab_size - n_pieces > kMaxVocabularyPadding) {
    fail(
        "the model has a vocabulary of {} tokens and the tokenizer one of {}; name the model's own "
        "tokenizer with -z",
        vocab_size, n_pieces);
  }
  return n_common;
}

// A model that samples BOS has begun another text, which is how story models end theirs.
void add_end_tokens(const Vocabulary& vocabulary, std::vector<Token>& end_tokens) {
  end_tokens.insert(end_tokens.end(), vocabulary.end_tokens.begin(), vocabulary.end_tokens.end());
  if (vocabulary.add_bos && vocabulary.bos) end_tokens.push_back(*vocabulary.bos);
}

}  // namespace

Engine::Engine(const EngineOptions& options)
    : chat_template_(options.source.chat_template), speculate_(options.speculate) {
  const Source& source = options.source;
  std::future<std::string> no_gpu;
  if (options.device != Device::kCpu) no_gpu = std::async(std::launch::async, why_no_gpu);

  const std::filesystem::path path = locate(source);
  const std::filesystem::path draft_path = locate_draft(source);
  const Clock::time_point start = Clock::now();
  checkpoint_ = load_checkpoint(path, options.checkpoint);
  Config& config = checkpoint_.model.config;
  config.max_context = options.model_context.value_or(config.max_context);

  std::optional<Vocabulary> vocabulary;
  n_tokens_ = config.vocab_size;
  if (options.with_text) {
    vocabulary = open_vocabulary(source, checkpoint_);
    n_tokens_ = n_common_tokens(*vocabulary, config.vocab_size);
    add_end_tokens(*vocabulary, checkpoint_.end_tokens);
  }
  BackendOptions backend = options.backend;
  backend.n_tokens = n_tokens_;
  if (!source.draft.empty()) {
    draft_ = open_draft(source, draft_path, options.checkpoint.weights, config.vocab_size,
                        vocabulary ? &*vocabulary : nullptr);
    backend.draft = &draft_.model;
  }

  // The back end must know the vocabulary's size, but not wait for the tokenizer's tables.
  std::future<Tokenizer> tokenizer;
  if (vocabulary) {
    tokenizer = std::async(std::launch::async, [vocabulary = std::move(*vocabulary)]() mutable {
      return Tokenizer(std::move(vocabulary));
    });
  }

  const std::string why = no_gpu.valid() ? no_gpu.get() : "";
  if (!why.empty()) {
    if (options.device == Device::kCuda) fail("no usable GPU: {}; use --device cpu", why);
    source.notice("using the CPU: " + why);
  }
  for (const std::string& note : checkpoint_.notes) source.notice(note);
  const bool on_gpu = options.device != Device::kCpu && why.empty();
  if (backend.n_slots == 0) backend.n_slots = on_gpu ? kMaxDecodeRows : kCpuSlots;
  const auto for_device = on_gpu ? make_cuda_backend : make_cpu_backend;
  backend_ = (options.make_backend ? options.make_backend : for_device)(checkpoint_.model, backend);
  scheduler_ = std::make_unique<Scheduler>(
      *backend_, config, backend.draft != nullptr ? Guesser::kDraft : Guesser::kLookup);

  if (tokenizer.valid()) tokenizer_ = tokenizer.get();
  load_seconds_ = seconds_between(start, Clock::now());
}

const Tokenizer& Engine::tokenizer() const {
  if (!tokenizer_) fail("the model was opened without its tokenizer; open it with_text");
  return *tokenizer_;
}

ChatTemplate Engine::chat_template() const {
  return load_chat_template(checkpoint_.path, tokenizer(), chat_template_);
}

std::vector<Token> Engine::tokenize(std::string_view text) const {
  return tokenizer().with_bos(tokenizer().encode_trusted(text, context()));
}

Request Engine::new_request(std::vector<Token> prompt) const {
  Request request{.prompt = std::move(prompt),
                  .sampling = overridden(kDefaultSampling, checkpoint_.sampling),
                  .end_tokens = checkpoint_.end_tokens};
  request.sampling.seed = fresh_seed();
  if (!speculate_) request.n_guesses = 0;
  return request;
}

Outcome Engine::run(Request request) {
  std::vector<Request> batch;
  batch.push_back(std::move(request));
  return run(std::move(batch)).front();
}

std::vector<Outcome> Engine::run(std::vector<Request> batch) {
  // All or none, since the callbacks refer to this frame.
  for (const Request& request : batch) validate(request, config().vocab_size, context());
  std::vector<Outcome> outcomes(batch.size());
  for (size_t i = 0; i < batch.size(); ++i) {
    batch[i].on_finish = [&kept = outcomes[i],
                          next = std::move(batch[i].on_finish)](const Outcome& outcome) {
      kept = outcome;
      if (next) next(outcome);
    };
    submit(std::move(batch[i]));
  }
  while (!is_idle()) step();
  for (const Outcome& outcome : outcomes) {
    if (outcome.error) std::rethrow_exception(outcome.error);
  }
  return outcomes;
}

uint64_t fresh_seed() {
  std::random_device entropy;
  return std::uniform_int_distribution<uint32_t>(1)(entropy);
}

Sampling overridden(Sampling sampling, const SamplingDefaults& chosen) {
  sampling.temperature = chosen.temperature.value_or(sampling.temperature);
  sampling.top_k = chosen.top_k.value_or(sampling.top_k);
  sampling.top_p = chosen.top_p.value_or(sampling.top_p);
  sampling.min_p = chosen.min_p.value_or(sampling.min_p);
  sampling.repetition_penalty = chosen.repetition_penalty.value_or(sampling.repetition_penalty);
  return sampling;
}

}  // namespace llamarada
