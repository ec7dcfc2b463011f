#include <algorithm>
#include <cstdlib>
#include <new>
#include <utility>

#include "llamarada/engine.h"
#include "llamarada/llamarada.h"
#include "src/base/error.h"

struct llamarada_engine {
  explicit llamarada_engine(const llamarada::EngineOptions& options)
      : source(options.source), engine(options) {}

  void note_omissions(std::string_view text) const {
    if (const std::string line = engine.omissions(text); !line.empty()) source.notice(line);
  }

  const llamarada::Source source;
  llamarada::Engine engine;
  std::atomic<bool> cancel = false;
};

namespace llamarada {
namespace {

static_assert(LLAMARADA_AUTO == int(Device::kAuto) && LLAMARADA_CUDA == int(Device::kCuda) &&
              LLAMARADA_CPU == int(Device::kCpu));
static_assert(LLAMARADA_END_TOKEN == int(Finish::kEndToken) &&
              LLAMARADA_STOPPED == int(Finish::kStopped) &&
              LLAMARADA_TOKEN_LIMIT == int(Finish::kTokenLimit) &&
              LLAMARADA_CONTEXT_FULL == int(Finish::kContextFull) &&
              LLAMARADA_CANCELLED == int(Finish::kCancelled));

thread_local std::exception_ptr last_error;

// What `work` returns, or false or null if it throws.
template <class Work>
auto guarded(const Work& work) noexcept -> decltype(work()) {
  try {
    return work();
  } catch (...) {
    last_error = std::current_exception();
    return {};
  }
}

template <class T>
T* required(T* pointer, std::string_view name) {
  if (pointer == nullptr) fail("{} is NULL; give one", name);
  return pointer;
}

template <class T>
std::span<const T> array_of(const T* items, size_t count, std::string_view name) {
  return {count == 0 ? items : required(items, name), count};
}

const Engine& engine_of(const llamarada_engine* handle) {
  return required(handle, "engine")->engine;
}

// A copy for llamarada_free, with a zero after it.
template <class Items>
auto* handed_over(const Items& items, size_t* count, std::string_view count_name) {
  *required(count, count_name) = items.size();
  using Item = typename Items::value_type;
  auto* copy = static_cast<Item*>(std::calloc(items.size() + 1, sizeof(Item)));
  if (copy == nullptr) throw std::bad_alloc();
  std::ranges::copy(items, copy);
  return copy;
}

EngineOptions options_of(const llamarada_options& given) {
  const auto or_empty = [](const char* text) { return text != nullptr ? text : ""; };
  const int device = given.device;
  if (device < LLAMARADA_AUTO || device > LLAMARADA_CPU) {
    fail("the device is {}; it must be a llamarada_device", device);
  }
  EngineOptions options{.source = {or_empty(given.model), or_empty(given.tokenizer),
                                   or_empty(given.chat_template), or_empty(given.draft)},
                        .device = static_cast<Device>(device),
                        .backend = {.context = given.context, .n_threads = given.n_threads}};
  if (given.on_notice != nullptr) {
    options.source.on_notice = [given](const std::string& line) {
      given.on_notice(line.c_str(), given.user);
    };
  }
  return options;
}

// `given` must outlive the request.
Request request_of(const Engine& engine, std::span<const Token> prompt,
                   const llamarada_request& given) {
  Request request = engine.new_request({prompt.begin(), prompt.end()});
  request.sampling = {.temperature = given.temperature,
                      .top_k = given.top_k,
                      .top_p = given.top_p,
                      .min_p = given.min_p,
                      .repetition_penalty = given.repetition_penalty,
                      .presence_penalty = given.presence_penalty,
                      .frequency_penalty = given.frequency_penalty,
                      .seed = given.seed};
  request.max_tokens = given.max_tokens;
  if (given.logits_from >= 0) request.logits_from = given.logits_from;
  if (given.on_logits != nullptr) {
    request.on_logits = [&given](int position, std::span<const float> logits) {
      given.on_logits(position, logits.data(), logits.size(), given.user);
    };
  }
  if (given.on_token != nullptr) {
    request.on_token = [&given](Token token) { return given.on_token(token, given.user); };
  }
  TextStream stream{.starts_text = given.starts_text};
  for (const char* stop : array_of(given.stops, given.n_stops, "stops")) {
    stream.stops.emplace_back(required(stop, "a stop string"));
  }
  if (given.on_text != nullptr) {
    stream.on_text = [&given](std::string_view text) {
      given.on_text(text.data(), text.size(), given.user);
    };
  }
  stream_text(request, engine.tokenizer(), std::move(stream));
  return request;
}

}  // namespace
}  // namespace llamarada

using llamarada::array_of, llamarada::engine_of, llamarada::guarded, llamarada::handed_over,
    llamarada::required;

const char* llamarada_error() { return llamarada::describe(llamarada::last_error); }

llamarada_engine* llamarada_open(const llamarada_options* options) {
  return guarded(
      [&] { return new llamarada_engine(llamarada::options_of(*required(options, "options"))); });
}

void llamarada_close(llamarada_engine* engine) { delete engine; }

int llamarada_context(const llamarada_engine* engine) {
  return guarded([&] { return engine_of(engine).context(); });
}

int32_t* llamarada_tokenize(const llamarada_engine* engine, const char* text, size_t size,
                            size_t* n_tokens) {
  return guarded([&] {
    const std::string_view whole(array_of(text, size, "text").data(), size);
    required(engine, "engine")->note_omissions(whole);
    return handed_over(engine->engine.tokenize(whole), n_tokens, "n_tokens");
  });
}

int32_t* llamarada_tokenize_chat(const llamarada_engine* engine, const llamarada_message* messages,
                                 size_t n_messages, size_t* n_tokens) {
  return guarded([&] {
    std::vector<llamarada::Message> chat;
    for (const auto& [role, content] : array_of(messages, n_messages, "messages")) {
      chat.push_back({required(role, "a role"), required(content, "a content")});
      required(engine, "engine")->note_omissions(content);
    }
    return handed_over(engine_of(engine).tokenize_chat(chat), n_tokens, "n_tokens");
  });
}

char* llamarada_decode(const llamarada_engine* engine, const int32_t* tokens, size_t n_tokens,
                       size_t* size) {
  return guarded([&] {
    return handed_over(engine_of(engine).decode(array_of(tokens, n_tokens, "tokens")), size,
                       "size");
  });
}

void llamarada_free(void* result) { std::free(result); }

bool llamarada_new_request(const llamarada_engine* engine, llamarada_request* request) {
  return guarded([&] {
    const llamarada::Request defaults = engine_of(engine).new_request({});
    const llamarada::Sampling& sampling = defaults.sampling;
    *required(request, "request") = {.temperature = sampling.temperature,
                                     .top_p = sampling.top_p,
                                     .min_p = sampling.min_p,
                                     .repetition_penalty = sampling.repetition_penalty,
                                     .top_k = sampling.top_k,
                                     .seed = sampling.seed,
                                     .max_tokens = defaults.max_tokens,
                                     .starts_text = llamarada::TextStream().starts_text,
                                     .logits_from = -1};
    return true;
  });
}

bool llamarada_generate(llamarada_engine* engine, const int32_t* prompt, size_t n_prompt,
                        const llamarada_request* request, llamarada_outcome* outcome) {
  return guarded([&] {
    required(engine, "engine")->cancel = false;
    llamarada::Request asked = llamarada::request_of(
        engine->engine, array_of(prompt, n_prompt, "prompt"), *required(request, "request"));
    asked.cancel = &engine->cancel;
    const llamarada::Outcome ended = engine->engine.run(std::move(asked));
    if (outcome != nullptr) {
      *outcome = {static_cast<llamarada_finish>(ended.finish), ended.n_cached, ended.n_generated};
    }
    return true;
  });
}

void llamarada_cancel(llamarada_engine* engine) {
  if (engine != nullptr) engine->cancel = true;
}
