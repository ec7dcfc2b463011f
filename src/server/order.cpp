#include "src/server/order.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "src/engine/request_checks.h"
#include "src/server/api_error.h"
#include "src/server/json.h"
#include "src/server/messages.h"
#include "src/text/decoder.h"

namespace llamarada::server {
namespace {

constexpr int kMaxChoices = 128, kMaxTopLogprobs = 20, kMaxStops = 64, kMaxModalities = 2;
constexpr size_t kMaxStopBytes = 1024;
constexpr int kDefaultTextTokens = 16;  // OpenAI's

// Of two names for one setting, the one that is given.
Field either(Field& body, std::string_view name, std::string_view other_name) {
  const Field field = body[name], other = body[other_name];
  if (field && other && field.json() != other.json()) {
    other.refuse(formatted("differs from {}; give only one", name));
  }
  return other ? other : field;
}

void read_sampling(Field& body, Sampling& s) {
  s.temperature = body["temperature"].number_or(s.temperature, 0, 100);
  s.top_k = std::max(body["top_k"].integer_or(s.top_k, -1, INT32_MAX), 0);
  s.min_p = body["min_p"].number_or(s.min_p, 0, 1);
  if (const Field top_p = body["top_p"]) {
    s.top_p = top_p.number_or(1, 0, 1);
    if (s.top_p == 0) s.top_k = 1;  // the least mass is the best token's; the engine's 0 is all
  }
  s.repetition_penalty = either(body, "repetition_penalty", "repeat_penalty")
                             .number_or(s.repetition_penalty, 0x1p-7F, 100);
  s.presence_penalty = body["presence_penalty"].number_or(s.presence_penalty, -2, 2);
  s.frequency_penalty = body["frequency_penalty"].number_or(s.frequency_penalty, -2, 2);
  s.seed = body["seed"].bits_or(s.seed);
}

std::vector<LogitBias> read_biases(Field field, int n_tokens) {
  std::vector<LogitBias> biases;
  for (const std::string& key : field.keys()) {
    Token token = -1;
    const char* end = key.data() + key.size();
    if (std::from_chars(key.data(), end, token).ptr != end || token < 0 || token >= n_tokens) {
      field[key].refuse(formatted("names no token; keys are ids from 0 to {}", n_tokens - 1));
    }
    biases.push_back({token, field[key].number_or(0, -100, 100)});
  }
  return biases;
}

std::vector<std::string> read_stops(const Field& field) {
  std::vector<std::string> stops;
  for (const Field& item : field.is_text() ? std::vector{field} : field.items(kMaxStops)) {
    const size_t size = stops.emplace_back(item.text()).size();
    if (size == 0 || size > kMaxStopBytes) {
      item.refuse(formatted("has {} bytes; it must have 1 to {}", size, kMaxStopBytes));
    }
  }
  return stops;
}

void read_streaming(Field& body, Order& order) {
  order.is_streamed = body["stream"].flag_or(false);
  Field options = body["stream_options"];
  order.usage_at_end = options["include_usage"].flag_or(false);
  order.usage_throughout = options["continuous_usage_stats"].flag_or(false);
  options.ignore({"include_obfuscation"});
  options.refuse_the_rest();
}

// The fields that both kinds of request have.
Order read_common(Field& body, const ServedModel& model, int least_tokens, int default_tokens) {
  const std::string name = body["model"].text_or("");
  if (!name.empty()) model.require_name(name);

  Order order;
  Request& request = order.request = model.engine.new_request({});
  request.max_tokens = default_tokens;
  model.options.set_defaults(request);
  request.max_tokens = either(body, "max_tokens", "max_completion_tokens")
                           .integer_or(request.max_tokens, least_tokens, INT32_MAX);
  read_sampling(body, request.sampling);
  request.biases = read_biases(body["logit_bias"], model.engine.n_tokens());
  if (body["ignore_eos"].flag_or(false)) request.end_tokens.clear();
  if (!body["cache_prompt"].flag_or(true)) request.reuse = Reuse::kNothing;
  order.n = body["n"].integer_or(1, 1, kMaxChoices);
  order.stops = read_stops(body["stop"]);
  read_streaming(body, order);

  Field format = body["response_format"];
  if (format && format["type"].text() != "text") {
    format.refuse("is not supported unless its type is 'text'; ask for JSON in the prompt",
                  "unsupported_parameter");
  }
  format.refuse_the_rest();
  // None of these changes the answer.
  body.ignore({"user", "metadata", "store", "service_tier", "safety_identifier", "prediction",
               "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"});
  return order;
}

[[noreturn]] void refuse_length(const Field& source, const std::string& n_tokens,
                                const Engine& engine) {
  source.refuse(formatted("is too long: {} tokens, and the context holds {}; shorten it", n_tokens,
                          engine.context()),
                "context_length_exceeded");
}

template <class Encode>
std::vector<Token> encoded(const Field& source, const Engine& engine, const Encode& encode) try {
  return encode();
} catch (const PromptTooLong& error) {
  refuse_length(source, formatted("at least {}", error.fewest_tokens()), engine);
}

void add_prompt(Order& order, Order::Prompt prompt, const Field& source, const Engine& engine) {
  if (std::ssize(prompt.tokens) > engine.context()) {
    refuse_length(source, std::to_string(prompt.tokens.size()), engine);
  }
  Request request = order.request;
  request.prompt = prompt.tokens;
  validate(request, engine.n_tokens(), engine.context());
  order.prompts.push_back(std::move(prompt));
}

void note_omissions(Order& order, const Tokenizer& tokenizer, std::string_view text) {
  if (order.notice.empty()) order.notice = tokenizer.omissions(text);
}

// Returns the tools as the template gets them.
std::string read_tool_use(Field& body, const ServedModel& model, Order& order) {
  const Field tools = body["tools"], choice = body["tool_choice"];
  order.syntax.ends_after_call = !body["parallel_tool_calls"].flag_or(true);
  const std::string mode = choice.is_text() || !choice ? choice.text_or("auto") : "";
  if (mode != "auto" && mode != "none") {
    choice.refuse("is not supported unless it is 'auto' or 'none', as a call cannot be forced",
                  "unsupported_parameter");
  }
  order.syntax.tool_names = read_tool_names(tools);
  if (mode == "none" || order.syntax.tool_names.empty()) return {};
  require_tool_use(tools, model.call_format);
  order.syntax.calls = model.call_format;
  return tools.json();
}

}  // namespace

Order read_chat_order(std::string_view json, const ServedModel& model) {
  if (!model.chat_template) fail("{}. /v1/completions needs no template", model.why_no_chat);
  Field body = Field::parse(json);
  Order order = read_common(body, model, 1, INT32_MAX);
  order.is_chat = true;

  const Field top = body["top_logprobs"];
  const int n_top = top.integer_or(0, 0, kMaxTopLogprobs);
  if (body["logprobs"].flag_or(false)) order.n_top_logprobs = n_top;
  if (n_top > 0 && !order.n_top_logprobs) top.refuse("needs logprobs; set that to true");

  for (const Field& modality : body["modalities"].items(kMaxModalities))
    modality.require("text", "the model writes nothing else");

  ChatOptions options;
  options.context = model.engine.context();
  options.tools = read_tool_use(body, model, order);
  const Field variables = body["chat_template_kwargs"];
  if (!variables.keys().empty()) options.variables = variables.json();
  const Field history = body["messages"];
  const std::vector<ChatMessage> messages = read_messages(history, model.call_format);
  body.refuse_the_rest();

  const Tokenizer& tokenizer = model.engine.tokenizer();
  for (const ChatMessage& message : messages) note_omissions(order, tokenizer, message.content);
  const auto encode = [&] { return model.chat_template->encode(tokenizer, messages, options); };
  add_prompt(order, {encoded(history, model.engine, encode)}, history, model.engine);
  order.syntax.starts_in_reasoning = model.ends_in_reasoning(order.prompts[0].tokens);
  return order;
}

Order read_text_order(std::string_view json, const ServedModel& model) {
  Field body = Field::parse(json);
  Order order = read_common(body, model, 0, kDefaultTextTokens);
  order.echo = body["echo"].flag_or(false);
  if (const Field top = body["logprobs"]) {
    order.n_top_logprobs = top.integer_or(0, 0, kMaxTopLogprobs);
  }
  if (const Field best_of = body["best_of"]; best_of.integer_or(order.n, 1, INT32_MAX) != order.n) {
    best_of.refuse("is not supported unless it equals n; leave it out", "unsupported_parameter");
  }
  if (const Field suffix = body["suffix"]; !suffix.text_or("").empty()) {
    suffix.refuse("is not supported; spell out the model's own markers in the prompt",
                  "unsupported_parameter");
  }
  const Field given = body["prompt"];
  body.refuse_the_rest();

  const bool is_several = given.is_list() && !given.starts_with_number();
  const std::vector<Field> fields =
      is_several ? given.items(kMaxChoices / order.n) : std::vector{given};
  if (fields.empty()) given.refuse("is an empty list; give text or token ids");
  const Engine& engine = model.engine;
  for (const Field& field : fields) {
    Order::Prompt prompt;
    if (field.is_list()) {
      prompt.tokens = field.integers(0, engine.n_tokens() - 1);
      prompt.text = decode(engine.tokenizer(), prompt.tokens);
    } else {
      prompt.text = field.text();
      prompt.tokens = encoded(field, engine, [&] { return engine.tokenize(prompt.text); });
      note_omissions(order, engine.tokenizer(), prompt.text);
    }
    add_prompt(order, std::move(prompt), field, engine);
  }
  return order;
}

}  // namespace llamarada::server
