// The GPU back end. A decode step is one graph launch, and its tokens land in pinned memory.
#include "models/backend.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <numeric>
#include <optional>

#include "kernels/cuda/bandwidth.h"
#include "kernels/cuda/sample.h"
#include "models/checks.h"
#include "models/cuda/graph.h"
#include "models/cuda/model.h"
#include "models/memory_plan.h"
#include "models/token_uses.h"
#include "src/base/error.h"

namespace llamarada {
namespace cuda {
namespace {

constexpr Token kNotSampled = -2;
constexpr int kSampledPlaces = kMaxDecodeRows * Sequences::kUncollected;
// As BackendInfo's: estimates for an 8B, between those of its bf16 and Q4_K_M forms.
constexpr float kCheckingCost = 0.15F, kRowCost = 0.01F;

Gpu gpu_for(cudaStream_t stream, const BackendOptions& options) {
  Gpu gpu = current_gpu(stream);
  gpu.pdl = options.pdl;
  return gpu;
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(const Model& model, const BackendOptions& options)
      : config_(model.config),
        n_tokens_(check_options(config_, options)),
        most_rows_(std::max(options.n_slots, kMaxCheckedRows)),
        uses_graph_(options.graph),
        stream_(make_stream()),
        gpu_(gpu_for(stream_.get(), options)),
        model_(gpu_, model, options, most_rows_),
        chunk_rows_(device_array<Row>(model_.space().max_rows)),
        next_rows_(device_array<Row>(kMaxDecodeRows)),
        checked_rows_(device_array<Row>(kMaxCheckedRows)),
        draft_rows_(device_array<Row>(2 * kMaxDecodeRows)),
        samples_(device_array<Token>(kMaxCheckedRows)),
        arrivals_(gpu_.zeros<unsigned>(kMaxCheckedRows)),
        sampled_(pinned_array<Token>(kSampledPlaces)),
        slots_(gpu_.upload<SlotSampling>(std::vector<SlotSampling>(options.n_slots))),
        biases_(device_array<float>(int64_t{options.n_slots} * n_tokens_)),
        uses_(device_array<TokenUse>(int64_t{options.n_slots} * n_tokens_)),
        sampler_scratch_(gpu_.zeros<std::byte>(most_rows_ * sampler_scratch_bytes(n_tokens_))) {
    std::fill_n(sampled_.get(), kSampledPlaces, kNotSampled);
    if (options.draft != nullptr) draft_.emplace(gpu_, *options.draft, options, most_rows_);
    allocate_caches(options);
    gpu_.synchronize();
  }

  ~CudaBackend() override { cudaStreamSynchronize(gpu_.stream); }

  const BackendInfo& info() const override { return info_; }

  void map_pages(int slot, int first_entry, std::span<const int32_t> pages) override {
    check_mapping(info_, slot, first_entry, pages);
    send(tables_.get() + int64_t{slot} * table_size_ + first_entry, pages);
  }

  void copy_page(int32_t from, int32_t to) override {
    check_page(info_, from);
    check_page(info_, to);
    if (from == to) return;
    for_each_layer([&](const PagedCache& cache, int layer) {
      const auto part = cache.part(layer, from);
      gpu_.copy(cache.part(layer, to).data(), part.data(), part.size());
    });
  }

  void read_page(int32_t page, std::span<std::byte> out) override {
    check_page(info_, page, out.size());
    for_each_layer([&](const PagedCache& cache, int layer) {
      const auto part = cache.part(layer, page);
      receive(out.first(part.size()), part.data());
      out = out.subspan(part.size());
    });
  }

  void write_page(int32_t page, std::span<const std::byte> bytes) override {
    check_page(info_, page, bytes.size());
    for_each_layer([&](const PagedCache& cache, int layer) {
      const auto part = cache.part(layer, page);
      send(part.data(), bytes.first(part.size()));
      bytes = bytes.subspan(part.size());
    });
  }

  void prefill(const Chunk& chunk, std::span<float> logits) override {
    const int n_outputs = check_chunk(config_, info_, chunk, logits.size());
    const int n_rows = static_cast<int>(chunk.tokens.size());
    send<Row>(chunk_rows_.get(), chunk.rows());
    if (draft_) show_draft(chunk_rows_.get(), n_rows, StepKind::kChunk, draft_->space().max_rows);
    Ops ops = model_.run({chunk_rows_.get(), n_rows, StepKind::kChunk, n_outputs == 0});

    const Floats& staged = model_.space().chunk_logits;
    for (int first = 0; first < n_outputs; first += kMaxMatvecRows) {
      const int count = std::min(kMaxMatvecRows, n_outputs - first);
      ops.project_logits(model_.head(), n_rows - n_outputs + first, count, staged);
      for (int64_t row = 0; row < count; ++row) {
        receive(logits.subspan((first + row) * config_.vocab_size, config_.vocab_size),
                staged.row(row));
      }
    }
  }

  void set_sampling(int slot, const Sampling& sampling, std::span<const LogitBias> biases,
                    std::span<const Token> prompt, std::span<const Token> reply) override {
    check_sampling(config_, info_, slot, sampling, biases);
    check_text(config_, info_, prompt, reply);
    const int64_t offset = int64_t{slot} * n_tokens_;
    if (sampling.has_penalties()) {
      const std::vector<TokenUse> uses = count_token_uses(config_.vocab_size, prompt, reply);
      send(uses_.get() + offset, std::span(uses).first(n_tokens_));
    }
    if (!biases.empty()) {
      std::vector<float> dense(config_.vocab_size);
      for (const auto& [token, bias] : biases) dense[token] += bias;
      send<float>(biases_.get() + offset, std::span(dense).first(n_tokens_));
    }
    const SlotSampling state{sampling, !biases.empty()};
    send(slots_.get() + slot, std::span(&state, 1));
    Token* history = sequences(0).history(slot);
    send(history, prompt);
    send(history + prompt.size(), reply);
  }

  void set_rows(std::span<const Row> rows) override {
    require_none_in_flight();
    check_rows(config_, info_, rows);
    rows_.assign(rows.begin(), rows.end());
    send(next_rows_.get(), rows);
  }

  void launch(int n_guesses) override {
    if (widths_.size() == kSampledSteps) fail("too many steps are in flight; collect one first");
    check_step(config_, info_, rows_, n_guesses);
    const Sequences step = sequences(n_guesses);
    const auto launches = [&] { decode_step(step); };
    if (step.count > 0) {
      uses_graph_ ? graphs_[{step.count, step.width}].launch(gpu_, std::ref(launches)) : launches();
    }
    for (Row& row : rows_) row.position += step.width;
    widths_.push_back(step.width);
    n_logit_rows_ = n_guesses == 0 ? step.count : 0;
  }

  std::span<const Sampled> collect() override {
    if (widths_.empty()) fail("no step is in flight; launch one first");
    const int ahead = std::reduce(widths_.begin(), widths_.end());
    const int width = widths_.front();
    widths_.erase(widths_.begin());
    collected_.resize(rows_.size());
    for (int r = 0; r < std::ssize(rows_); ++r) {
      collected_[r] = await_step(r, rows_[r].position - ahead);
      rows_[r].position -= width - collected_[r].count;
      traffic_.to_host += static_cast<int64_t>(collected_[r].tokens().size_bytes());
    }
    return collected_;
  }

  void read_logits(int row, std::span<float> out) override {
    require_none_in_flight();
    check_logits_row(config_, n_logit_rows_, row, out.size());
    receive(out, model_.space().logits.row(row));
  }

  void synchronize() override { gpu_.synchronize(); }
  double measure_read_limit() override { return cuda::measure_read_limit(gpu_); }
  BusTraffic bus_traffic() const override { return traffic_; }

 private:
  // Takes what memory is left, and so comes last.
  void allocate_caches(const BackendOptions& options) {
    PagedCache& cache = model_.cache();
    const int64_t page_bytes = cache.page_bytes() + (draft_ ? draft_->cache().page_bytes() : 0);
    const CachePlan plan =
        plan_cache(config_, options, page_bytes, free_gpu_bytes() - kReservedBytes);
    table_size_ = plan.table_size();
    tables_ = gpu_.zeros<int32_t>(int64_t{options.n_slots} * table_size_);
    histories_ = gpu_.zeros<Token>(options.n_slots * (int64_t{plan.context} + 1));
    cache.allocate(plan.n_pages, tables_.get(), table_size_);
    info_ = {.device = current_gpu_name(),
             .context = plan.context,
             .n_slots = options.n_slots,
             .n_pages = plan.n_pages,
             .max_chunk = model_.space().max_rows,
             .max_in_flight = kSampledSteps,
             .float32 = cache.format() == KvFormat::kFloat32,
             .weight_bytes = model_.step_bytes(),
             .page_bytes = page_bytes,
             .checking_cost = kCheckingCost,
             .guess_cost = kRowCost};
    if (!draft_) return;
    draft_->cache().allocate(plan.n_pages, tables_.get(), table_size_);
    // The draft may never see a request's last token, which a later request's prefix can hold.
    draft_->cache().clear(gpu_);
    info_.guess_cost += static_cast<float>(draft_->step_bytes()) / model_.step_bytes();
  }

  // In the order of a page's bytes on the host.
  void for_each_layer(const std::function<void(const PagedCache&, int)>& visit) {
    const auto visit_layers = [&](const PagedCache& cache) {
      for (int layer = 0; layer < cache.n_layers(); ++layer) visit(cache, layer);
    };
    visit_layers(model_.cache());
    if (draft_) visit_layers(draft_->cache());
  }

  Sequences sequences(int n_guesses) const {
    return {.count = static_cast<int>(rows_.size()),
            .width = 1 + n_guesses,
            .next = next_rows_.get(),
            .rows = n_guesses > 0 ? checked_rows_.get() : next_rows_.get(),
            .histories = histories_.get(),
            .history_size = info_.context + 1,
            .sampled = sampled_.get(),
            .samples = samples_.get(),
            .arrivals = arrivals_.get()};
  }

  void decode_step(const Sequences& sequences) {
    if (draft_) {
      run_draft(*draft_, sequences);
    } else if (sequences.width > 1) {
      look_up(gpu_, sequences);
    }
    const Step step{sequences.rows, sequences.count * sequences.width, StepKind::kDecode};
    run_and_sample(model_, step, sequences, nullptr);
  }

  void run_draft(GpuModel& draft, const Sequences& sequences) {
    const int count = sequences.count;
    start_draft(gpu_, sequences, draft_rows_.get());
    Step step{draft_rows_.get(), 2 * count, StepKind::kDecode};
    if (sequences.width == 1) show_draft(step.rows, step.n_rows, step.kind, most_rows_);
    Row* latest = draft_rows_.get() + count;
    for (int guess = 1; guess < sequences.width; ++guess) {
      run_and_sample(draft, step, sequences, latest);
      step = {latest, count, StepKind::kDecode};
    }
  }

  // Puts rows in the draft's cache.
  void show_draft(const Row* rows, int n_rows, StepKind kind, int at_once) {
    for (int first = 0; draft_ && first < n_rows; first += at_once) {
      draft_->run({rows + first, std::min(at_once, n_rows - first), kind, true});
    }
  }

  void run_and_sample(GpuModel& model, const Step& step, const Sequences& sequences,
                      Row* draft_rows) const {
    const int n_outputs = draft_rows != nullptr ? sequences.count : step.n_rows;
    sample(gpu_, {model.logits(step, n_outputs), std::min(n_tokens_, model.config().vocab_size),
                  n_tokens_, sequences, draft_rows, slots_.get(), biases_.get(), uses_.get(),
                  sampler_scratch_.get()});
  }

  Sampled await_step(int sequence, int position) const {
    Sampled step;
    for (bool more = true; more; ++step.count) {
      const Token token = take(sequences(0).sampled_at(sequence, position + step.count));
      more = token >= Sequences::kMoreFollow;
      step.places[step.count] = more ? token - Sequences::kMoreFollow : token;
    }
    return step;
  }

  // Spins, since an event between two graphs would hold up the second.
  Token take(Token& place) const {
    const std::atomic_ref token(place);
    for (unsigned spins = 1; token.load(std::memory_order_acquire) == kNotSampled; ++spins) {
      if (spins % (1 << 20) != 0) continue;
      const cudaError_t status = cudaStreamQuery(gpu_.stream);
      if (status != cudaErrorNotReady) check(status, "running kernels");
    }
    return token.exchange(kNotSampled);
  }

  void require_none_in_flight() const {
    if (!widths_.empty()) fail("a step is in flight; collect it first");
  }

  // All other traffic passes through these two.
  template <class T>
  void send(T* to, std::span<const T> from) {
    gpu_.copy(to, from.data(), from.size_bytes());
    traffic_.to_device += static_cast<int64_t>(from.size_bytes());
  }

  template <class T>
  void receive(std::span<T> to, const T* from) {
    gpu_.copy(to.data(), from, to.size_bytes());
    gpu_.synchronize();
    traffic_.to_host += static_cast<int64_t>(to.size_bytes());
  }

  const Config config_;
  const int n_tokens_, most_rows_;
  const bool uses_graph_;
  BackendInfo info_;
  BusTraffic traffic_;

  const Stream stream_;
  const Gpu gpu_;
  GpuModel model_;
  std::optional<GpuModel> draft_;
  DeviceArray<int32_t> tables_;  // [n_slots, table_size_], for both models' caches
  int table_size_ = 0;
  const DeviceArray<Row> chunk_rows_;

  // As in Sequences and start_draft.
  const DeviceArray<Row> next_rows_, checked_rows_, draft_rows_;
  DeviceArray<Token> histories_;
  const DeviceArray<Token> samples_;
  const DeviceArray<unsigned> arrivals_;
  const PinnedArray<Token> sampled_;

  // As in Sampler.
  const DeviceArray<SlotSampling> slots_;
  const DeviceArray<float> biases_;
  const DeviceArray<TokenUse> uses_;
  const DeviceArray<std::byte> sampler_scratch_;

  std::map<std::pair<int, int>, Graph> graphs_;  // by sequences and width

  // As far on as they are if every guess in flight is right. Their tokens are stale.
  std::vector<Row> rows_;
  std::vector<int> widths_;  // of the steps in flight, oldest first
  std::vector<Sampled> collected_;
  int n_logit_rows_ = 0;
};

}  // namespace
}  // namespace cuda

std::string why_no_gpu() { return cuda::why_kernels_cannot_run(); }

std::unique_ptr<Backend> make_cuda_backend(const Model& model, const BackendOptions& options) {
  if (const std::string why = why_no_gpu(); !why.empty()) fail("{}; use --device cpu", why);
  return std::make_unique<cuda::CudaBackend>(model, options);
}

}  // namespace llamarada
