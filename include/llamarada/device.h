// How a model is set up on a device, and what came of it.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace llamarada {

struct Model;

enum class Device : uint8_t { kAuto, kCuda, kCpu };

enum class KvType : uint8_t {
  kNative,  // float32 on the CPU and for float32 weights, else bfloat16
  kQ8,      // 8 bits, with a scale for every 32 values
};

struct BackendOptions {
  int context = 0;    // positions a sequence; 0: the most that the model allows and memory holds
  int n_slots = 1;    // sequences at once, at most 64
  int n_pages = 0;    // of 64 positions; 0: a whole context for each slot, as far as memory holds
  int n_tokens = 0;   // ids from here up are padding, and never sampled; 0: vocab_size
  int n_threads = 0;  // CPU threads; 0: one for each core
  KvType kv = KvType::kNative;
  // Guesses come from this model if there is one, and else from lookup. It has the same tokens,
  // outlives the back end, and keeps its keys and values in the same pages.
  const Model* draft = nullptr;
  // GPU only, to measure what each buys: the CUDA Graph, programmatic dependent launch, and the
  // lossless 12-bit form of bfloat16 matrices.
  bool graph = true, pdl = true, pack_bf16 = true;
  std::function<void(int64_t done, int64_t total)> on_progress{};  // bytes of weights loaded
};

struct BackendInfo {
  std::string device;  // "NVIDIA H100 80GB HBM3", "CPU (16 threads)"
  int context = 0;
  int n_slots = 0;
  int n_pages = 0;
  int max_chunk = 0;         // tokens in one call of prefill
  int max_in_flight = 1;     // steps launched and not yet collected
  bool float32 = false;      // no activation, key or value is narrower than float32
  int64_t weight_bytes = 0;  // that a decode step reads, as this back end holds them
  int64_t page_bytes = 0;    // of one page: the keys and values of all layers
  // What guesses add to the time of a plain step, as shares of it: once, and for each of them.
  float checking_cost = 0, guess_cost = 0;
};

// Bytes that have crossed between host and device since loading ended.
struct BusTraffic {
  int64_t to_device = 0, to_host = 0;
};

}  // namespace llamarada
