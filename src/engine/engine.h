// What front ends call: a model opened on a device, serving requests.
//
//   Engine engine({.source = {"model.gguf"}});
//   Request request = engine.new_request(engine.tokenize("Once upon a time"));
//   stream_text(request, engine.tokenizer(), {.starts_text = false, .on_text = print});
//   engine.run(std::move(request));
//
// Any thread may call the const members but load and bus_traffic; one thread at a time, the rest.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "models/backend.h"
#include "src/engine/request.h"
#include "src/engine/scheduler.h"
#include "src/engine/source.h"
#include "src/engine/speed.h"

namespace llamarada {

enum class Device : uint8_t { kAuto, kCuda, kCpu };

struct EngineOptions {
  Source source;
  bool with_text = true;  // false: no tokenizer is read, and callers keep to token ids
  Device device = Device::kAuto;
  CheckpointOptions checkpoint = {};
  std::optional<int> model_context = {};  // replaces the file's, which a .bin often has wrong
  BackendOptions backend = {};            // here n_slots may be 0, for as many as suit the device
  bool speculate = true;                  // false: new_request asks for no guesses
  // The caller's own back end, in place of the device's.
  std::function<std::unique_ptr<Backend>(const Model&, const BackendOptions&)> make_backend = {};
};

class Engine {
 public:
  // Starts CUDA, reads the tokenizer and loads the weights side by side.
  explicit Engine(const EngineOptions& options);

  const Config& config() const { return checkpoint_.model.config; }
  const std::string& family() const { return checkpoint_.family; }
  const BackendInfo& info() const { return backend_->info(); }
  int context() const { return scheduler_->context(); }
  int n_tokens() const { return n_tokens_; }  // ids from here up are padding, and never sampled
  double load_seconds() const { return load_seconds_; }

  const Tokenizer& tokenizer() const;
  ChatTemplate chat_template() const;
  // A raw prompt, led by BOS if the model expects it. Names of control tokens become those tokens.
  std::vector<Token> tokenize(std::string_view text) const;
  // With the model's end tokens, the sampling that its makers recommend, and a fresh seed.
  Request new_request(std::vector<Token> prompt) const;

  // Requests run together, and their callbacks run inside step. submit throws Error for an invalid
  // request; a later failure ends only the requests that it touches, and is in their outcomes.
  void submit(Request request) { scheduler_->submit(std::move(request)); }
  void step() { scheduler_->step(); }
  bool is_idle() const { return scheduler_->is_idle(); }
  // Submits, steps until idle, and throws the error of a request that failed.
  Outcome run(Request request);
  std::vector<Outcome> run(std::vector<Request> batch);

  Load load() const { return scheduler_->load(); }
  Speed speed(std::span<const Outcome> batch) const { return speed_of(batch, config(), info()); }
  BusTraffic bus_traffic() const { return backend_->bus_traffic(); }
  double measure_read_limit() { return backend_->measure_read_limit(); }  // bytes a second

 private:
  Checkpoint checkpoint_;  // owns the weights, so it outlives the back end
  Checkpoint draft_;       // likewise, if there is one
  std::optional<Tokenizer> tokenizer_;
  std::filesystem::path chat_template_;
  bool speculate_;
  int n_tokens_ = 0;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Scheduler> scheduler_;
  double load_seconds_ = 0;
};

// Never 0.
uint64_t fresh_seed();

// `sampling` with the settings that `chosen` has.
Sampling overridden(Sampling sampling, const SamplingDefaults& chosen);

// For a model that recommends nothing: llama2.c's.
constexpr Sampling kDefaultSampling = {.temperature = 1, .top_p = 0.9F};

}  // namespace llamarada
