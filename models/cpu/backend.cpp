// The CPU back end. Every call finishes its work before it returns.
#include "models/backend.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "kernels/cpu/lookup.h"
#include "kernels/cpu/sample.h"
#include "kernels/cpu/threads.h"
#include "models/checks.h"
#include "models/cpu/network.h"
#include "models/memory_plan.h"
#include "models/token_uses.h"
#include "src/base/error.h"

namespace llamarada {
namespace cpu {
namespace {

constexpr int32_t kUnmapped = -1;
constexpr float kNeverSampled = -1e30F;  // a logit; the sampler refuses an infinite one
constexpr int64_t kSamplingCost = 100;   // of one logit, as run_tasks counts; a rough figure

// BackendInfo's costs for lookup. On one Zen 5 thread, steps with 1, 3 and 7 guesses took 2.2, 2.8
// and 4.4 plain steps with SmolLM2-1.7B in Q8_0, and 1.4, 1.7 and 2.4 with the 135M in BF16.
constexpr float kCheckingCost = 0.3F, kGuessCost = 0.5F;

struct Sampler {
  Sampling sampling;
  std::vector<LogitBias> biases;
  std::vector<TokenUse> uses;  // empty without penalties

  Token sample(std::span<const float> logits, int position) const {
    return cpu::sample(logits, sampling, position, biases, uses);
  }
  void use(Token token) {
    if (!uses.empty()) uses[token] += kInReply;
  }
  void take_back(Token token) {
    if (!uses.empty()) uses[token] -= kInReply;
  }
};

class CpuBackend final : public Backend {
 public:
  CpuBackend(const Model& model, const BackendOptions& options, BackendInfo info, int n_tokens,
             int n_threads, const std::function<void(int64_t)>& on_bytes)
      : config_(model.config),
        info_(std::move(info)),
        n_tokens_(n_tokens),
        n_threads_(n_threads),
        table_size_(ceil_div(info_.context, kPageSize)),
        pages_(info_.n_pages * info_.page_bytes),
        page_tables_(int64_t{info_.n_slots} * table_size_, kUnmapped),
        network_(model, cache_at(0, config_, options.kv), on_bytes),
        logits_(int64_t{sizeof(float)} * std::max(info_.n_slots, kMaxCheckedRows) *
                config_.vocab_size),
        samplers_(info_.n_slots),
        histories_(int64_t{sizeof(Token)} * info_.n_slots * (info_.context + int64_t{1})) {
    if (options.draft == nullptr) return;
    const int64_t offset = cache_shape(config_, options.kv).page_stride;
    draft_.emplace(*options.draft, cache_at(offset, options.draft->config, options.kv), on_bytes);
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
    require_mapped(chunk.slot, rows.back().position);
    const TeamSize team(n_threads_);
    network_.run(rows, n_outputs, logits.data());
    if (draft_) run_draft(*draft_, rows, 0);
  }

  void set_sampling(int slot, const Sampling& sampling, std::span<const LogitBias> biases,
                    std::span<const Token> prompt, std::span<const Token> reply) override {
    check_sampling(config_, info_, slot, sampling, biases);
    check_text(config_, info_, prompt, reply);
    Sampler sampler{sampling, {biases.begin(), biases.end()}, {}};
    std::erase_if(sampler.biases, [&](const LogitBias& bias) { return bias.token >= n_tokens_; });
    if (sampling.has_penalties()) {
      sampler.uses = count_token_uses(config_.vocab_size, prompt, reply);
      sampler.uses.resize(n_tokens_);
    }
    samplers_[slot] = std::move(sampler);
    std::ranges::copy(reply, std::ranges::copy(prompt, history(slot)).out);
  }

  void set_rows(std::span<const Row> rows) override {
    require_in_flight(false);
    check_rows(config_, info_, rows);
    rows_.assign(rows.begin(), rows.end());
    for (const Row& row : rows) history(row.slot)[row.position] = row.token;
  }

  void launch(int n_guesses) override {
    require_in_flight(false);
    check_step(config_, info_, rows_, n_guesses);
    for (const Row& row : rows_) require_mapped(row.slot, row.position + n_guesses);
    const TeamSize team(n_threads_);
    if (draft_) {
      guess_by_draft(*draft_, n_guesses);
    } else if (n_guesses > 0) {
      guess_by_lookup(n_guesses);
    }

    std::vector<Row> checked;
    for (const Row& row : rows_) {
      for (int i = 0; i <= n_guesses; ++i) checked.push_back(row_after(row, i));
    }
    network_.run(checked, static_cast<int>(checked.size()), logits_.as<float>());
    const int n_rows = static_cast<int>(rows_.size());
    sampled_.resize(n_rows);
    run_tasks(n_rows, kSamplingCost * n_rows * n_tokens_,
              [&](int64_t r) { sampled_[r] = advance(rows_[r], r * (1 + n_guesses), n_guesses); });
    in_flight_ = true;
  }

  std::span<const Sampled> collect() override {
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
  // The cache of a model whose part of each page starts at `offset`.
  KvCache cache_at(int64_t offset, const Config& config, KvType type) const {
    KvCache cache = cache_shape(config, type);
    cache.data = page_data(0) + offset;
    cache.page_stride = info_.page_bytes;
    cache.page_tables = page_tables_.data();
    cache.table_size = table_size_;
    return cache;
  }

  int32_t* page_table(int64_t slot) { return &page_tables_[slot * table_size_]; }
  std::byte* page_data(int32_t page) const {
    return pages_.as<std::byte>() + page * info_.page_bytes;
  }
  Token* history(int64_t slot) const {
    return histories_.as<Token>() + slot * (info_.context + int64_t{1});
  }
  std::span<const float> logits_of(int64_t row) const {
    return {logits_.as<float>() + row * config_.vocab_size,
            static_cast<size_t>(config_.vocab_size)};
  }

  void require_in_flight(bool expected) const {
    if (in_flight_ && !expected) fail("a step is in flight; collect it first");
    if (!in_flight_ && expected) fail("no step is in flight; launch one first");
  }

  void require_mapped(int slot, int position) {
    const std::span entries(page_table(slot), position / kPageSize + 1);
    if (std::ranges::count(entries, kUnmapped) > 0) {
      fail("slot {} lacks pages up to position {}; map them first", slot, position);
    }
  }

  // The row of the same sequence `distance` positions on, where the history holds the guesses.
  Row row_after(const Row& row, int distance) const {
    const int position = std::max(row.position + distance, 0);
    return {row.slot, position, history(row.slot)[position], row.long_rope};
  }

  void guess_by_lookup(int n_guesses) {
    for (const Row& row : rows_) {
      Token* tokens = history(row.slot);
      const Match match = best_match(std::span(tokens, row.position + 1));
      for (int i = 0; i < n_guesses; ++i) {
        tokens[row.position + 1 + i] = guess_from(tokens, row.position, match, i);
      }
    }
  }

  // Returns the logits [n_outputs, the draft's vocab_size] of the last rows.
  static std::vector<float> run_draft(const Network& draft, std::vector<Row> rows, int n_outputs) {
    const Config& config = draft.config();
    for (Row& row : rows) {
      if (row.token >= config.vocab_size) row.token = 0;
      if (config.ropes.front().long_frequencies.empty()) row.long_rope = 0;
    }
    std::vector<float> logits(int64_t{n_outputs} * config.vocab_size);
    draft.run(rows, n_outputs, logits.data());
    return logits;
  }

  void guess_by_draft(const Network& draft, int n_guesses) {
    // The draft never ran a step's last guess, so it starts a token back. Two threads must not
    // write one position, so at position 0 it does not.
    std::vector<Row> pass;
    for (const Row& row : rows_) {
      if (row.position > 0) pass.push_back(row_after(row, -1));
    }
    pass.insert(pass.end(), rows_.begin(), rows_.end());
    if (n_guesses == 0) run_draft(draft, pass, 0);

    const int n_rows = static_cast<int>(rows_.size()), width = draft.config().vocab_size;
    for (int i = 0; i < n_guesses; ++i) {
      const std::vector<float> logits = run_draft(draft, std::exchange(pass, {}), n_rows);
      for (auto next = logits.begin(); const Row& row : rows_) {
        // The model may have a few more ids than the draft, which never guesses those.
        std::vector<float> own(next, next + width);
        next += width;
        own.resize(n_tokens_, kNeverSampled);
        Sampler& sampler = samplers_[row.slot];
        const Token guess = std::max(sampler.sample(own, row.position + i), 0);
        history(row.slot)[row.position + i + 1] = guess;
        sampler.use(guess);
        pass.push_back(row_after(row, i + 1));
      }
    }
    for (const Row& row : rows_) {
      for (int i = 1; i <= n_guesses; ++i) samplers_[row.slot].take_back(row_after(row, i).token);
    }
  }

  // Samples a sequence's rows, from `first_logits` on, for as long as its guesses were right, and
  // moves its row on. A row that failed keeps its old token.
  Sampled advance(Row& row, int64_t first_logits, int n_guesses) {
    Sampler& sampler = samplers_[row.slot];
    Sampled sampled;
    for (bool was_guessed = true; was_guessed && sampled.count <= n_guesses; ++sampled.count) {
      const auto logits = logits_of(first_logits + sampled.count).first(n_tokens_);
      const Token token = sampled.places[sampled.count] = sampler.sample(logits, row.position++);
      if (token != kNonFiniteLogits) sampler.use(row.token = token);
      was_guessed = std::exchange(history(row.slot)[row.position], row.token) == token;
    }
    return sampled;
  }

  const Config config_;
  const BackendInfo info_;
  const int n_tokens_, n_threads_, table_size_;

  const HostMemory pages_;            // [n_pages]: the model's layers, then the draft's
  std::vector<int32_t> page_tables_;  // [n_slots, table_size]
  const Network network_;
  std::optional<Network> draft_;

  const HostMemory logits_;  // [rows, vocab_size], of the last decode step
  std::vector<Sampler> samplers_;
  const HostMemory histories_;  // [n_slots, context + 1]: each text, then its guesses
  std::vector<Row> rows_;
  std::vector<Sampled> sampled_;
  bool in_flight_ = false;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend(const Model& model, const BackendOptions& options) {
  const int n_tokens = check_options(model.config, options);
  const int n_threads = options.n_threads > 0 ? options.n_threads : cpu::count_cores();

  const cpu::WeightBytes bytes = cpu::count_weight_bytes(model.weights);
  int64_t page_bytes = cpu::cache_shape(model.config, options.kv).page_stride;
  cpu::WeightBytes draft_bytes;
  if (options.draft != nullptr) {
    draft_bytes = cpu::count_weight_bytes(options.draft->weights);
    page_bytes += cpu::cache_shape(options.draft->config, options.kv).page_stride;
  }

  // Mapped weights count too: a step that read them from disk would take minutes. A tenth of what
  // they leave is kept for activations and for other programs.
  const int64_t all_bytes = bytes.all + draft_bytes.all, free_bytes = cpu::free_host_bytes();
  require_weights_fit(all_bytes, free_bytes);
  const CachePlan plan =
      plan_cache(model.config, options, page_bytes, (free_bytes - all_bytes) / 10 * 9);

  const float draft_share = static_cast<float>(draft_bytes.read_by_step) /
                            static_cast<float>(bytes.read_by_step + draft_bytes.read_by_step);
  BackendInfo info{.device = formatted("CPU ({} thread{})", n_threads, n_threads == 1 ? "" : "s"),
                   .context = plan.context,
                   .n_slots = options.n_slots,
                   .n_pages = plan.n_pages,
                   .max_chunk = cpu::kMaxChunk,
                   .max_in_flight = 1,
                   .float32 = options.kv == KvType::kNative,
                   .weight_bytes = bytes.read_by_step,
                   .page_bytes = page_bytes,
                   // With a draft, a plain step has its first pass already.
                   .checking_cost = cpu::kCheckingCost * (1 - draft_share) - draft_share,
                   .guess_cost = cpu::kGuessCost * (1 - draft_share) + draft_share};
  const cpu::TeamSize team(n_threads);
  int64_t done = 0;
  return std::make_unique<cpu::CpuBackend>(model, options, std::move(info), n_tokens, n_threads,
                                           [&](int64_t ready) {
                                             if (options.on_progress)
                                               options.on_progress(done += ready, all_bytes);
                                           });
}

}  // namespace llamarada
