// A model opened on a device, serving requests. This header brings in the whole C++ API.
//
// A failure is a std::runtime_error with one line, the cause and then the remedy, or else a
// std::bad_alloc. Any thread may call the const members but is_idle, load and bus_traffic; one
// thread at a time, the rest.
#pragma once

#include <exception>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "llamarada/logprobs.h"
#include "llamarada/options.h"
#include "llamarada/request.h"
#include "llamarada/statistics.h"
#include "llamarada/text_stream.h"

namespace llamarada {

class ChatTemplate;

struct Message {
  std::string role;  // "system", "user" or "assistant"
  std::string content;
};

class Engine {
 public:
  // Starts CUDA, reads the tokenizer and loads the weights side by side.
  explicit Engine(const EngineOptions& options);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();  // unfinished requests get no more callbacks

  const std::string& family() const;  // "Llama", "Gemma 3"
  const BackendInfo& info() const;
  int context() const;        // positions that a request may fill
  int model_context() const;  // those that the model was trained on
  int vocab_size() const;     // logits in a row
  int n_tokens() const;       // ids from here up are padding, and never sampled
  double load_seconds() const;

  // These two throw for a text that is sure not to fit the context.
  // A raw prompt, led by BOS if the model expects it. Names of control tokens become those tokens.
  std::vector<Token> tokenize(std::string_view text) const;
  // The prompt for the assistant's next turn. Names of control tokens stay text.
  std::vector<Token> tokenize_chat(const std::vector<Message>& messages) const;
  // A line for the user if tokenizing leaves bytes of `text` out, for want of a token; else empty.
  std::string omissions(std::string_view text) const;
  std::string decode(std::span<const Token> tokens) const;  // valid UTF-8, without control tokens
  // Both are opaque outside Llamarada's own tree. The template is read at its first use.
  const Tokenizer& tokenizer() const;
  const ChatTemplate& chat_template() const;

  // With the model's end tokens, the sampling that its makers recommend, and a fresh seed.
  Request new_request(std::vector<Token> prompt) const;
  // Submits, steps until idle, and throws the error of a request that failed.
  Outcome run(Request request);
  std::vector<Outcome> run(std::vector<Request> batch);

  // Requests run together, and their callbacks run inside step. submit throws for an invalid
  // request; a later failure ends only the requests that it touches, and is in their outcomes.
  void submit(Request request);
  void step();
  bool is_idle() const;
  // Throws if the device is lost for good, as a GPU is after a fault in a kernel.
  void check_device();

  Load load() const;
  Speed speed(std::span<const Outcome> batch) const;  // of requests that ran as one batch
  BusTraffic bus_traffic() const;
  double measure_read_limit();  // bytes a second

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

// One line for the user about any failure. It lives as long as `error`, and takes no memory.
const char* describe(const std::exception_ptr& error) noexcept;

}  // namespace llamarada
