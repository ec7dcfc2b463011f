// The GPU back end. A decode step is one graph launch, and its tokens land in pinned memory.
#include "models/backend.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "kernels/cuda/bandwidth.h"
#include "kernels/cuda/sample.h"
#include "models/checks.h"
#include "models/cuda/graph.h"
#include "models/cuda/ops.h"
#include "models/cuda/weights.h"
#include "models/forward.h"
#include "models/token_uses.h"
#include "src/base/error.h"

namespace llamarada {
namespace cuda {
namespace {

constexpr Token kNotSampled = -2;
// Left free for cuBLAS, graphs and kernels' code.
constexpr int64_t kReservedBytes = 512 << 20;

Gpu gpu_for(cudaStream_t stream, const BackendOptions& options) {
  Gpu gpu = current_gpu(stream);
  gpu.pdl = options.pdl;
  return gpu;
}

bool has_post_norm(const LayerWeights<const Matrix*, const float*>& layer) {
  return layer.attention_post_norm != nullptr || layer.ffn_post_norm != nullptr;
}

GpuWeights load(WeightStore& store, const Model& model, const BackendOptions& options) {
  if (model.config.head_dim > kMaxHeadDim || model.config.head_dim % 2 != 0) {
    fail("the GPU runs even head sizes up to {}, and this model's is {}; use --device cpu",
         kMaxHeadDim, model.config.head_dim);
  }
  GpuWeights weights = load_weights(
      model.weights,
      [&](const StoredMatrix& matrix, MatrixRole role) { return store.add(matrix, role); },
      [&](const std::vector<float>& vector) { return store.add(vector); });
  require_weights_fit(store.bytes() + kReservedBytes, free_gpu_bytes());
  store.upload(options.on_progress);
  return weights;
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(const Model& model, const BackendOptions& options)
      : config_(model.config),
        n_tokens_(check_options(config_, options)),
        uses_graph_(options.graph),
        stream_(make_stream()),
        gpu_(gpu_for(stream_.get(), options)),
        store_(gpu_, options.pack_bf16),
        weights_(load(store_, model, options)),
        space_(gpu_, config_,
               {.float32 = store_.float32(),
                .post_norms = std::ranges::any_of(weights_.layers, has_post_norm),
                .longest_chunk = options.context > 0 ? options.context : config_.max_context,
                .n_slots = options.n_slots}),
        chunk_rows_(device_array<Row>(space_.max_rows)),
        decode_rows_(device_array<Row>(kMaxDecodeRows)),
        slots_(gpu_.upload<SlotSampling>(std::vector<SlotSampling>(options.n_slots))),
        biases_(device_array<float>(int64_t{options.n_slots} * n_tokens_)),
        uses_(device_array<TokenUse>(int64_t{options.n_slots} * n_tokens_)),
        sampler_scratch_(gpu_.zeros<std::byte>(options.n_slots * sampler_scratch_bytes(n_tokens_))),
        sampled_(pinned_array<Token>(kSampledSteps * kMaxDecodeRows)),
        cache_(make_cache(options)) {
    gpu_.synchronize();
  }

  ~CudaBackend() override { cudaStreamSynchronize(gpu_.stream); }

  const BackendInfo& info() const override { return info_; }

  void map_pages(int slot, int first_entry, std::span<const int32_t> pages) override {
    check_mapping(info_, slot, first_entry, pages);
    send(cache_.table(slot) + first_entry, pages);
  }

  void copy_page(int32_t from, int32_t to) override {
    check_page(info_, from);
    check_page(info_, to);
    for (int layer = 0; layer < config_.n_layers() && from != to; ++layer) {
      gpu_.copy(cache_.part(layer, to), cache_.part(layer, from), cache_.part_bytes());
    }
  }

  void read_page(int32_t page, std::span<std::byte> out) override {
    check_page(info_, page, out.size());
    for (int layer = 0; layer < config_.n_layers(); ++layer) {
      receive(out.subspan(layer * cache_.part_bytes(), cache_.part_bytes()),
              cache_.part(layer, page));
    }
  }

  void write_page(int32_t page, std::span<const std::byte> bytes) override {
    check_page(info_, page, bytes.size());
    for (int layer = 0; layer < config_.n_layers(); ++layer) {
      send(cache_.part(layer, page),
           bytes.subspan(layer * cache_.part_bytes(), cache_.part_bytes()));
    }
  }

  void prefill(const Chunk& chunk, std::span<float> logits) override {
    const int n_outputs = check_chunk(config_, info_, chunk, logits.size());
    const std::vector<Row> rows = chunk.rows();
    send<Row>(chunk_rows_.get(), rows);
    const int n_rows = static_cast<int>(rows.size());
    Ops ops(gpu_, config_, cache_, space_, chunk_rows_.get(), n_rows,
            n_outputs > 0 ? StepKind::kChunk : StepKind::kCacheOnly);
    forward(ops, weights_);

    for (int first = 0; first < n_outputs; first += kMaxMatvecRows) {
      const int count = std::min(kMaxMatvecRows, n_outputs - first);
      ops.project_logits(weights_.head(), n_rows - n_outputs + first, count, space_.chunk_logits);
      for (int64_t row = 0; row < count; ++row) {
        receive(logits.subspan((first + row) * config_.vocab_size, config_.vocab_size),
                space_.chunk_logits.row(row));
      }
    }
  }

  void set_sampling(int slot, const Sampling& sampling, std::span<const LogitBias> biases,
                    std::span<const Token> prompt, std::span<const Token> reply) override {
    check_sampling(config_, info_, slot, sampling, biases);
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
  }

  void set_rows(std::span<const Row> rows) override {
    require_none_in_flight();
    check_rows(config_, info_, rows);
    rows_.assign(rows.begin(), rows.end());
    send(decode_rows_.get(), rows);
  }

  void launch() override {
    if (n_in_flight_ == kSampledSteps) fail("too many steps are in flight; collect one first");
    check_rows(config_, info_, rows_);
    n_logit_rows_ = static_cast<int>(rows_.size());
    for (int r = 0; r < n_logit_rows_; ++r) {
      sampled_.get()[sampled_index(r, rows_[r].position++)] = kNotSampled;
    }
    ++n_in_flight_;
    if (rows_.empty()) return;
    if (!uses_graph_) return decode_step();
    graphs_[rows_.size() - 1].launch(gpu_, [this] { decode_step(); });
  }

  std::span<const Token> collect() override {
    if (n_in_flight_ == 0) fail("no step is in flight; launch one first");
    collected_.clear();
    for (int r = 0; r < n_logit_rows_; ++r) {
      collected_.push_back(
          await(sampled_.get()[sampled_index(r, rows_[r].position - n_in_flight_)]));
    }
    --n_in_flight_;
    traffic_.to_host += static_cast<int64_t>(std::span(collected_).size_bytes());
    return collected_;
  }

  void read_logits(int row, std::span<float> out) override {
    require_none_in_flight();
    check_logits_row(config_, n_logit_rows_, row, out.size());
    receive(out, space_.logits.row(row));
  }

  void synchronize() override { gpu_.synchronize(); }
  double measure_read_limit() override { return cuda::measure_read_limit(gpu_); }
  BusTraffic bus_traffic() const override { return traffic_; }

 private:
  // Takes what memory is left, and so comes last.
  PagedCache make_cache(const BackendOptions& options) {
    const KvCache shape{.format = options.kv == KvType::kQ8 ? KvFormat::kQ8
                                  : store_.float32()        ? KvFormat::kFloat32
                                                            : KvFormat::kBfloat16,
                        .n_kv_heads = config_.n_kv_heads,
                        .head_dim = config_.head_dim};
    const int64_t page_bytes = shape.page_bytes() * config_.n_layers();
    const CachePlan plan =
        plan_cache(config_, options, page_bytes, free_gpu_bytes() - kReservedBytes);
    info_ = {.device = current_gpu_name(),
             .context = plan.context,
             .n_slots = options.n_slots,
             .n_pages = plan.n_pages,
             .max_chunk = space_.max_rows,
             .max_in_flight = kSampledSteps,
             .float32 = shape.format == KvFormat::kFloat32,
             .weight_bytes = store_.step_bytes(),
             .page_bytes = page_bytes};
    return {gpu_, shape, config_.n_layers(), options.n_slots, plan};
  }

  void decode_step() {
    const int n_rows = static_cast<int>(rows_.size());
    Ops ops(gpu_, config_, cache_, space_, decode_rows_.get(), n_rows, StepKind::kDecode);
    forward(ops, weights_);
    ops.project_logits(weights_.head(), 0, n_rows, space_.logits);
    sample(gpu_, {space_.logits, n_tokens_, decode_rows_.get(), n_rows, slots_.get(), biases_.get(),
                  uses_.get(), sampler_scratch_.get(), sampled_.get()});
  }

  // Spins, since an event between two graphs would hold up the second.
  Token await(Token& place) const {
    const std::atomic_ref token(place);
    for (unsigned spins = 1; token.load(std::memory_order_acquire) == kNotSampled; ++spins) {
      if (spins % (1 << 20) != 0) continue;
      const cudaError_t status = cudaStreamQuery(gpu_.stream);
      if (status != cudaErrorNotReady) check(status, "running kernels");
    }
    return token.load();
  }

  void require_none_in_flight() const {
    if (n_in_flight_ > 0) fail("a step is in flight; collect it first");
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
  const int n_tokens_;
  const bool uses_graph_;
  BackendInfo info_;
  BusTraffic traffic_;

  const Stream stream_;
  const Gpu gpu_;
  WeightStore store_;
  const GpuWeights weights_;
  Workspace space_;
  const DeviceArray<Row> chunk_rows_, decode_rows_;

  // As in Sampler.
  const DeviceArray<SlotSampling> slots_;
  const DeviceArray<float> biases_;
  const DeviceArray<TokenUse> uses_;
  const DeviceArray<std::byte> sampler_scratch_;
  const PinnedArray<Token> sampled_;

  const PagedCache cache_;
  std::array<Graph, kMaxDecodeRows> graphs_;  // by row count

  std::vector<Row> rows_;  // at the positions of the next launch; their tokens are stale
  std::vector<Token> collected_;
  int n_in_flight_ = 0, n_logit_rows_ = 0;
};

}  // namespace
}  // namespace cuda

std::string why_no_gpu() { return cuda::why_kernels_cannot_run(); }

std::unique_ptr<Backend> make_cuda_backend(const Model& model, const BackendOptions& options) {
  if (const std::string why = why_no_gpu(); !why.empty()) fail("{}; use --device cpu", why);
  return std::make_unique<cuda::CudaBackend>(model, options);
}

}  // namespace llamarada
