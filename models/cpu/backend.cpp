// The CPU back end. Every call finishes its work before it returns.
#include "models/backend.h"

#include <omp.h>

#include <algorithm>

#include "kernels/cpu/matmul.h"
#include "kernels/cpu/sample.h"
#include "models/checks.h"
#include "models/cpu/ops.h"
#include "models/forward.h"
#include "models/memory_plan.h"
#include "models/token_uses.h"
#include "src/base/error.h"

namespace llamarada {
namespace cpu {
namespace {

constexpr int kMaxChunk = 256;
constexpr int32_t kUnmapped = -1;

KvCache cache_shape(const Config& config, KvType type) {
  KvCache cache{
      .n_kv_heads = config.n_kv_heads, .head_dim = config.head_dim, .q8 = type == KvType::kQ8};
  cache.page_stride = cache.layer_bytes() * config.n_layers();
  return cache;
}

struct Sampler {
  Sampling sampling;
  std::vector<LogitBias> biases;
  std::vector<TokenUse> uses;  // empty without penalties
};

class CpuBackend final : public Backend {
 public:
  CpuBackend(const Model& model, BackendInfo info, Weights<Matrix, Vector> weights, KvType kv,
             int n_tokens, int n_threads)
      : config_(model.config),
        info_(std::move(info)),
        n_tokens_(n_tokens),
        n_threads_(n_threads),
        weights_(std::move(weights)),
        activations_(config_, kMaxChunk),
        pages_(info_.n_pages * info_.page_bytes),
        cache_(cache_shape(config_, kv)),
        logits_(int64_t{sizeof(float)} * info_.n_slots * config_.vocab_size),
        samplers_(info_.n_slots) {
    cache_.table_size = ceil_div(info_.context, kPageSize);
    page_tables_.assign(int64_t{info_.n_slots} * cache_.table_size, kUnmapped);
    cache_.page_tables = page_tables_.data();
    cache_.data = pages_.as<std::byte>();
  }

  const BackendInfo& info() const override { return info_; }

  void map_pages(int slot, int first_entry, std::span<const int32_t> pages) override {
    check_mapping(info_, slot, first_entry, pages);
    std::ranges::copy(pages, page_table(slot) + first_entry);
  }

  void copy_page(int32_t from, int32_t to) override {
    check_page(info_, from);
    check_page(info_, to);
    std::memmove(page_data(to), page_data(from), info_.page_bytes);
  }

  void read_page(int32_t page, std::span<std::byte> out) override {
    check_page(info_, page, out.size());
    std::memcpy(out.data(), page_data(page), out.size());
  }

  void write_page(int32_t page, std::span<const std::byte> bytes) override {
    check_page(info_, page, bytes.size());
    std::memcpy(page_data(page), bytes.data(), bytes.size());
  }

  void prefill(const Chunk& chunk, std::span<float> logits) override {
    const int n_outputs = check_chunk(config_, info_, chunk, logits.size());
    const std::vector<Row> rows = chunk.rows();
    require_mapped(rows.back());
    run(rows, n_outputs, logits.data());
  }

  void set_sampling(int slot, const Sampling& sampling, std::span<const LogitBias> biases,
                    std::span<const Token> prompt, std::span<const Token> reply) override {
    check_sampling(config_, info_, slot, sampling, biases);
    Sampler sampler{sampling, {biases.begin(), biases.end()}, {}};
    std::erase_if(sampler.biases, [&](const LogitBias& bias) { return bias.token >= n_tokens_; });
    if (sampling.has_penalties()) {
      sampler.uses = count_token_uses(config_.vocab_size, prompt, reply);
      sampler.uses.resize(n_tokens_);
    }
    samplers_[slot] = std::move(sampler);
  }

  void set_rows(std::span<const Row> rows) override {
    require_in_flight(false);
    check_rows(config_, info_, rows);
    rows_.assign(rows.begin(), rows.end());
  }

  void launch() override {
    require_in_flight(false);
    check_rows(config_, info_, rows_);
    for (const Row& row : rows_) require_mapped(row);
    const int n_rows = static_cast<int>(rows_.size());
    run(rows_, n_rows, logits_.as<float>());
    sampled_.resize(n_rows);
#pragma omp parallel for if (n_rows > 1)
    for (int r = 0; r < n_rows; ++r) sampled_[r] = advance(rows_[r], logits_of(r));
    in_flight_ = true;
  }

  std::span<const Token> collect() override {
    require_in_flight(true);
    in_flight_ = false;
    return sampled_;
  }

  void read_logits(int row, std::span<float> out) override {
    check_logits_row(config_, static_cast<int>(sampled_.size()), row, out.size());
    std::ranges::copy(logits_of(row), out.begin());
  }

  void synchronize() override {}
  double measure_read_limit() override { return measure_host_read_limit(n_threads_); }
  BusTraffic bus_traffic() const override { return {}; }

 private:
  int32_t* page_table(int64_t slot) { return &page_tables_[slot * cache_.table_size]; }
  std::byte* page_data(int32_t page) const { return cache_.data + page * info_.page_bytes; }
  std::span<const float> logits_of(int64_t row) const {
    return {logits_.as<float>() + row * config_.vocab_size,
            static_cast<size_t>(config_.vocab_size)};
  }

  void require_in_flight(bool expected) const {
    if (in_flight_ && !expected) fail("a step is in flight; collect it first");
    if (!in_flight_ && expected) fail("no step is in flight; launch one first");
  }

  void require_mapped(const Row& row) {
    const std::span entries(page_table(row.slot), row.position / kPageSize + 1);
    if (std::ranges::count(entries, kUnmapped) > 0) {
      fail("slot {} lacks pages up to position {}; map them first", row.slot, row.position);
    }
  }

  // `logits` is [n_outputs, vocab_size], for the last rows.
  void run(std::span<const Row> rows, int n_outputs, float* logits) {
    omp_set_num_threads(n_threads_);
    Ops ops(config_, cache_, activations_, rows, n_outputs);
    forward(ops, weights_);
    matmul(weights_.head().parts, activations_.normed.as<float>(), n_outputs, logits);
  }

  // Samples a row's token and moves the row on. A row that failed keeps its old token.
  Token advance(Row& row, std::span<const float> logits) {
    Sampler& sampler = samplers_[row.slot];
    const Token token = sample(logits.first(n_tokens_), sampler.sampling, row.position++,
                               sampler.biases, sampler.uses);
    if (token == kNonFiniteLogits) return token;
    if (!sampler.uses.empty()) sampler.uses[token] += kInReply;
    return row.token = token;
  }

  const Config config_;
  const BackendInfo info_;
  const int n_tokens_, n_threads_;
  const Weights<Matrix, Vector> weights_;
  const Activations activations_;

  const HostMemory pages_;            // [n_pages, n_layers, layer_bytes]
  std::vector<int32_t> page_tables_;  // [n_slots, table_size]
  KvCache cache_;

  const HostMemory logits_;  // [n_slots, vocab_size], of the last decode step
  std::vector<Sampler> samplers_;
  std::vector<Row> rows_;
  std::vector<Token> sampled_;
  bool in_flight_ = false;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend(const Model& model, const BackendOptions& options) {
  const int n_tokens = check_options(model.config, options);
  const int n_threads = options.n_threads > 0 ? options.n_threads : cpu::count_cores();

  // Mapped weights count too: a step that read them from disk would take minutes. A tenth of what
  // they leave is kept for activations and for other programs.
  const cpu::WeightBytes bytes = cpu::count_weight_bytes(model.weights);
  const int64_t free_bytes = cpu::free_host_bytes();
  require_weights_fit(bytes.all, free_bytes);
  const int64_t page_bytes = cpu::cache_shape(model.config, options.kv).page_stride;
  const CachePlan plan =
      plan_cache(model.config, options, page_bytes, (free_bytes - bytes.all) / 10 * 9);

  omp_set_num_threads(n_threads);
  int64_t done = 0;
  auto weights = cpu::load_host_weights(model.weights, [&](int64_t ready) {
    if (options.on_progress) options.on_progress(done += ready, bytes.all);
  });
  BackendInfo info{.device = formatted("CPU ({} thread{})", n_threads, n_threads == 1 ? "" : "s"),
                   .context = plan.context,
                   .n_slots = options.n_slots,
                   .n_pages = plan.n_pages,
                   .max_chunk = cpu::kMaxChunk,
                   .max_in_flight = 1,
                   .float32 = options.kv == KvType::kNative,
                   .weight_bytes = bytes.read_by_step,
                   .page_bytes = page_bytes};
  return std::make_unique<cpu::CpuBackend>(model, std::move(info), std::move(weights), options.kv,
                                           n_tokens, n_threads);
}

}  // namespace llamarada
