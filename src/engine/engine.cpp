#include "llamarada/engine.h"

#include <algorithm>
#include <future>
#include <mutex>
#include <random>
#include <system_error>
#include <utility>

#include "models/checks.h"
#include "src/base/error.h"
#include "src/engine/draft.h"
#include "src/engine/request_checks.h"
#include "src/engine/sampling_defaults.h"
#include "src/engine/scheduler.h"
#include "src/engine/speed.h"
#include "src/formats/chat_source.h"
#include "src/text/decoder.h"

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

template <class Number>
void require_at_least(std::string_view name, const std::optional<Number>& value, int least) {
  if (value)
    check_number(*value >= least, name, *value, formatted("finite, and {} or more", least));
}

CheckpointOptions checkpoint_options(const EngineOptions& options) {
  require_at_least("model_context", options.model_context, 1);
  require_at_least("rope_theta", options.rope_theta, 1);
  require_at_least("rope_llama3_factor", options.rope_llama3_factor, 1);
  require_at_least("norm_eps", options.norm_eps, 0);
  CheckpointOptions chosen{.rope_theta = options.rope_theta,
                           .rope_llama3_factor = options.rope_llama3_factor,
                           .norm_eps = options.norm_eps};
  if (options.conversion == Conversion::kBF16) chosen.weights = WeightType::kBF16;
  if (options.conversion == Conversion::kQ8_0) chosen.weights = WeightType::kQ8_0;
  if (options.conversion == Conversion::kQ4_K) chosen.weights = WeightType::kQ4_K;
  return chosen;
}

template <class Work>
auto on_another_thread(Work work) try {
  return std::async(std::launch::async, std::move(work));
} catch (const std::system_error& error) {
  fail("cannot start a thread: {}; raise the limit on memory or on processes", error.what());
}

}  // namespace

struct Engine::Parts {
  explicit Parts(const EngineOptions& options);

  void require_outside_step() const {
    if (is_stepping) fail("a callback cannot run or step the engine; submit the request instead");
  }

  Checkpoint checkpoint;  // owns the weights, so it outlives the back end
  Checkpoint draft;       // likewise, if there is one
  std::optional<Tokenizer> tokenizer;
  int n_tokens = 0;
  std::unique_ptr<Backend> backend;
  std::optional<Scheduler> scheduler;
  double load_seconds = 0;
  bool speculate, is_stepping = false;

  std::filesystem::path template_file;
  std::mutex template_mutex;
  std::optional<ChatTemplate> chat_template;
};

Engine::Parts::Parts(const EngineOptions& options)
    : speculate(options.speculate), template_file(options.source.chat_template) {
  const Source& source = options.source;
  const CheckpointOptions overrides = checkpoint_options(options);
  std::future<std::string> no_gpu;
  if (options.device != Device::kCpu) no_gpu = on_another_thread(why_no_gpu);

  const std::filesystem::path path = locate(source);
  const std::filesystem::path draft_path = locate_draft(source);
  const Clock::time_point start = Clock::now();
  checkpoint = load_checkpoint(path, overrides);
  Config& config = checkpoint.model.config;
  config.max_context = options.model_context.value_or(config.max_context);

  std::optional<Vocabulary> vocabulary;
  n_tokens = config.vocab_size;
  if (options.with_text) {
    vocabulary = open_vocabulary(source, checkpoint);
    n_tokens = n_common_tokens(*vocabulary, config.vocab_size);
    add_end_tokens(*vocabulary, checkpoint.end_tokens);
  }
  BackendOptions setup = options.backend;
  setup.n_tokens = n_tokens;
  if (!source.draft.empty()) {
    draft = open_draft(source, draft_path, overrides.weights, config.vocab_size,
                       vocabulary ? &*vocabulary : nullptr);
    setup.draft = &draft.model;
  }

  // The back end must know the vocabulary's size, but not wait for the tokenizer's tables.
  std::future<Tokenizer> tables;
  if (vocabulary) {
    tables = on_another_thread([vocabulary = std::move(*vocabulary)]() mutable {
      return Tokenizer(std::move(vocabulary));
    });
  }

  const std::string why = no_gpu.valid() ? no_gpu.get() : "";
  if (!why.empty()) {
    if (options.device == Device::kCuda) fail("no usable GPU: {}; use --device cpu", why);
    source.notice("using the CPU: " + why);
  }
  for (const std::string& note : checkpoint.notes) source.notice(note);
  const bool on_gpu = options.device != Device::kCpu && why.empty();
  if (setup.n_slots == 0) setup.n_slots = on_gpu ? kMaxDecodeRows : kCpuSlots;
  const auto for_device = on_gpu ? make_cuda_backend : make_cpu_backend;
  backend = (options.make_backend ? options.make_backend : for_device)(checkpoint.model, setup);
  scheduler.emplace(*backend, config, setup.draft != nullptr ? Guesser::kDraft : Guesser::kLookup);

  if (tables.valid()) tokenizer = tables.get();
  load_seconds = seconds_between(start, Clock::now());
}

Engine::Engine(const EngineOptions& options) : parts_(std::make_unique<Parts>(options)) {}
Engine::~Engine() = default;

const std::string& Engine::family() const { return parts_->checkpoint.family; }
const BackendInfo& Engine::info() const { return parts_->backend->info(); }
int Engine::context() const { return parts_->scheduler->context(); }
int Engine::model_context() const { return parts_->checkpoint.model.config.max_context; }
int Engine::vocab_size() const { return parts_->checkpoint.model.config.vocab_size; }
int Engine::n_tokens() const { return parts_->n_tokens; }
double Engine::load_seconds() const { return parts_->load_seconds; }

std::vector<Token> Engine::tokenize(std::string_view text) const {
  return tokenizer().with_bos(tokenizer().encode_trusted(text, context()));
}

std::vector<Token> Engine::tokenize_chat(const std::vector<Message>& messages) const {
  std::vector<ChatMessage> chat;
  chat.reserve(messages.size());
  for (const auto& [role, content] : messages) chat.push_back({role, content});
  return chat_template().encode(tokenizer(), chat, {.context = static_cast<size_t>(context())});
}

std::string Engine::omissions(std::string_view text) const { return tokenizer().omissions(text); }

std::string Engine::decode(std::span<const Token> tokens) const {
  return llamarada::decode(tokenizer(), tokens);
}

const Tokenizer& Engine::tokenizer() const {
  if (!parts_->tokenizer) fail("the model was opened without its tokenizer; open it with_text");
  return *parts_->tokenizer;
}

const ChatTemplate& Engine::chat_template() const {
  const std::scoped_lock lock(parts_->template_mutex);
  if (!parts_->chat_template) {
    parts_->chat_template =
        load_chat_template(parts_->checkpoint.path, tokenizer(), parts_->template_file);
  }
  return *parts_->chat_template;
}

Request Engine::new_request(std::vector<Token> prompt) const {
  Request request{.prompt = std::move(prompt),
                  .sampling = overridden(kDefaultSampling, parts_->checkpoint.sampling),
                  .end_tokens = parts_->checkpoint.end_tokens};
  request.sampling.seed = fresh_seed();
  if (!parts_->speculate) request.n_guesses = 0;
  return request;
}

Outcome Engine::run(Request request) {
  std::vector<Request> batch;
  batch.push_back(std::move(request));
  return run(std::move(batch)).front();
}

std::vector<Outcome> Engine::run(std::vector<Request> batch) {
  parts_->require_outside_step();
  for (const Request& request : batch) validate(request, vocab_size(), context());
  // Callbacks refer to this frame, so it is not left while a request runs.
  std::vector<Outcome> outcomes(batch.size());
  for (size_t i = 0; i < batch.size(); ++i) {
    try {
      batch[i].on_finish = [&kept = outcomes[i],
                            next = std::move(batch[i].on_finish)](const Outcome& outcome) {
        kept = outcome;
        if (next) next(outcome);
      };
      submit(std::move(batch[i]));
    } catch (const std::bad_alloc&) {
      outcomes[i].error = std::current_exception();
    }
  }
  while (!is_idle()) step();
  for (const Outcome& outcome : outcomes) {
    if (outcome.error) std::rethrow_exception(outcome.error);
  }
  return outcomes;
}

void Engine::submit(Request request) { parts_->scheduler->submit(std::move(request)); }

void Engine::step() {
  parts_->require_outside_step();
  parts_->is_stepping = true;
  [&]() noexcept { parts_->scheduler->step(); }();  // only an on_finish could throw, and must not
  parts_->is_stepping = false;
}

bool Engine::is_idle() const { return parts_->scheduler->is_idle(); }
void Engine::check_device() { parts_->backend->synchronize(); }

Load Engine::load() const { return parts_->scheduler->load(); }

Speed Engine::speed(std::span<const Outcome> batch) const {
  return speed_of(batch, parts_->checkpoint.model.config, info());
}

BusTraffic Engine::bus_traffic() const { return parts_->backend->bus_traffic(); }
double Engine::measure_read_limit() { return parts_->backend->measure_read_limit(); }

uint64_t fresh_seed() {
  std::random_device entropy;
  return std::uniform_int_distribution<uint32_t>(1)(entropy);
}

const char* describe(const std::exception_ptr& error) noexcept {
  try {
    if (error) std::rethrow_exception(error);
    return "no cause is known";
  } catch (const std::bad_alloc&) {
    return "out of memory; use a smaller --context or a smaller model";
  } catch (const std::exception& thrown) {
    return thrown.what();
  } catch (...) {
    return "a callback threw something other than a std::exception";
  }
}

}  // namespace llamarada
