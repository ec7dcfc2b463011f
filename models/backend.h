// A model on a device, as the engine drives it. One thread at a time calls a Backend, and calls
// take effect in the order made, though a GPU may still be working when they return.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kernels/sampling.h"
#include "kernels/speculation.h"
#include "kernels/step.h"
#include "llamarada/device.h"
#include "models/weights.h"

namespace llamarada {

// What a step gave a sequence: the guesses that were right, then one token more. That last one may
// be kNonFiniteLogits.
struct Sampled {
  int count = 0;
  std::array<Token, kMaxCheckedRows> places{};

  std::span<const Token> tokens() const { return std::span(places).first(count); }
};

// Consecutive tokens of one sequence.
struct Chunk {
  int slot = 0;
  int position = 0;  // of the first token
  std::span<const Token> tokens;
  bool long_rope = false;

  std::vector<Row> rows() const {
    std::vector<Row> rows;
    rows.reserve(tokens.size());
    for (int at = position; const Token token : tokens)
      rows.push_back({slot, at++, token, long_rope});
    return rows;
  }
};

class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  virtual const BackendInfo& info() const = 0;

  // The KV cache. Entry i of a slot's page table holds positions from i * kPageSize, and must be
  // mapped before a row reaches it. Unwritten parts of a page may hold anything, NaN too.
  virtual void map_pages(int slot, int first_entry, std::span<const int32_t> pages) = 0;
  virtual void copy_page(int32_t from, int32_t to) = 0;
  virtual void read_page(int32_t page, std::span<std::byte> out) = 0;  // [page_bytes]
  virtual void write_page(int32_t page, std::span<const std::byte> bytes) = 0;

  // Appends a chunk to the cache. `logits` is [n, vocab_size] for the chunk's last n tokens, and
  // usually empty. Leaves the rows of set_rows as they are.
  virtual void prefill(const Chunk& chunk, std::span<float> logits) = 0;

  // Readies a slot's sampler and its guesses. `reply` is what the sequence has sampled so far.
  virtual void set_sampling(int slot, const Sampling& sampling, std::span<const LogitBias> biases,
                            std::span<const Token> prompt, std::span<const Token> reply) = 0;

  // Sets the rows of the next decode step, one for each sequence. No step may be in flight.
  virtual void set_rows(std::span<const Row> rows) = 0;
  // Starts a decode step. Each row then moves on by itself, past the tokens that it sampled, so the
  // next step can be launched before this one is collected. A row's result does not depend on the
  // other rows or on guesses, to the bit.
  //
  // With guesses, rows * (1 + n_guesses) is at most kMaxCheckedRows. Pages and context must reach
  // as far as the step would if every guess of it and of the steps in flight were right.
  virtual void launch(int n_guesses) = 0;
  // Waits for the oldest step in flight, and gives each row's tokens. The span is valid until the
  // next call of any kind.
  virtual std::span<const Sampled> collect() = 0;
  // The logits of a row of the last step, before bias and penalties. That step had no guesses, and
  // none may be in flight.
  virtual void read_logits(int row, std::span<float> out) = 0;  // [vocab_size]

  // Waits until all work has finished.
  virtual void synchronize() = 0;
  // Times a plain read of this device's memory, in bytes a second.
  virtual double measure_read_limit() = 0;
  virtual BusTraffic bus_traffic() const = 0;
};

// Both throw Error, with the needed and the free bytes, when the model or a context that the
// options demand does not fit.
std::unique_ptr<Backend> make_cpu_backend(const Model& model, const BackendOptions& options);
std::unique_ptr<Backend> make_cuda_backend(const Model& model, const BackendOptions& options);

// Why make_cuda_backend cannot work here; empty when it can. Starts CUDA, which takes a few tenths
// of a second, and may be called from any thread to overlap that with other work.
std::string why_no_gpu();

}  // namespace llamarada
