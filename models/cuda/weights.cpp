#include "models/cuda/weights.h"

#include <algorithm>

#include "kernels/cuda/rows.h"

namespace llamarada::cuda {
namespace {

int64_t tile_bytes(Layout layout, int cols) {
  const ChunkShape shape = chunk_shape(layout);
  return int64_t{ceil_div(cols, shape.cols)} * shape.bytes;
}

// The type that a part crosses the bus in. It holds exactly the values of `run_as`.
WeightType sent_type(const MatrixPart& part) {
  const Tensor& stored = part.stored;
  if (part.run_as == WeightType::kInt8) {
    const bool has_blocks =
        stored.group_size % BlockInt8::kSize == 0 && stored.cols % BlockInt8::kSize == 0;
    return has_blocks ? WeightType::kInt8 : WeightType::kF32;
  }
  // Float32 exports of bfloat16 models are common. The upload checks the other rows.
  if (part.run_as == WeightType::kF32 && stored.type == WeightType::kF32 &&
      is_bfloat16(stored, stored.rows / 2, 1)) {
    return WeightType::kBF16;
  }
  return part.run_as;
}

void choose_layout(Upload& upload, WeightType sent_as, bool pack_bf16) {
  const int cols = upload.cols();
  Layout layout = layout_of(sent_as);
  if (sent_as == WeightType::kBF16 && pack_bf16 &&
      tile_bytes(Layout::kBf12, cols) < tile_bytes(layout, cols)) {
    layout = Layout::kBf12;
  }
  upload.sent_as = sent_as;
  upload.segment->layout = layout;
  upload.segment->n_chunks = ceil_div(cols, chunk_shape(layout).cols);
  // Past a record for every fourth chunk, chasing them costs more than the smaller chunks save.
  upload.overflow_capacity =
      layout == Layout::kBf12 ? upload.segment->n_tiles() * upload.segment->n_chunks / 4 + 64 : 0;
}

// In whole lines of the L2 cache.
int64_t all_bytes(const Upload& upload) {
  return round_up<int64_t>(
      upload.segment->bytes() + upload.overflow_capacity * sizeof(EscapeRecord), 128);
}

bool may_fail(const Upload& upload) {
  return upload.segment->layout == Layout::kBf12 ||
         (upload.first->run_as == WeightType::kF32 && upload.sent_as != WeightType::kF32);
}

// Gives the upload's segment memory of its own.
void place(const Upload& upload, DeviceArray<std::byte>& memory) {
  memory.reset();
  memory = device_array<std::byte>(all_bytes(upload));
  upload.segment->chunks = memory.get();
  upload.segment->overflow =
      reinterpret_cast<EscapeRecord*>(memory.get() + upload.segment->bytes());
}

}  // namespace

const Matrix* WeightStore::add(const StoredMatrix& stored, MatrixRole role) {
  Matrix& matrix = matrices_.emplace_back();
  if (role != MatrixRole::kLookup) multiplied_.push_back(&matrix);
  matrix.cols = static_cast<int>(stored.front().stored.cols);
  for (const MatrixPart& part : stored) {
    float32_ &= role == MatrixRole::kLookup || part.run_as == WeightType::kF32;
  }
  if (role != MatrixRole::kGateUp) {
    for (const MatrixPart& part : stored) {
      add_segment(matrix, part, nullptr, static_cast<int>(part.stored.rows), role);
    }
    return &matrix;
  }

  constexpr int kHalfTile = kTileRows / 2;
  const int hidden = round_up(static_cast<int>(stored[0].stored.rows), kHalfTile);
  if (stored[0].run_as == stored[1].run_as && sent_type(stored[0]) == sent_type(stored[1])) {
    matrix.gate_run = kHalfTile;
    add_segment(matrix, stored[0], &stored[1], 2 * hidden, role);
  } else {
    matrix.gate_run = hidden;
    for (const MatrixPart& part : stored) add_segment(matrix, part, nullptr, hidden, role);
  }
  return &matrix;
}

void WeightStore::add_segment(Matrix& matrix, const MatrixPart& first, const MatrixPart* second,
                              int n_rows, MatrixRole role) {
  const int first_row = matrix.n_segments > 0 ? matrix.n_rows() : 0;
  Segment& segment = matrix.segments[matrix.n_segments++];
  segment = {.n_rows = n_rows, .first_row = first_row};
  Upload upload{.segment = &segment, .first = &first, .second = second};
  choose_layout(upload, sent_type(first), pack_bf16_);
  entries_.push_back({upload, role, nullptr});
}

const float* WeightStore::add(const std::vector<float>& values) {
  if (values.empty()) return nullptr;
  std::vector<float> padded = values;
  padded.resize(padded_stride(static_cast<int>(values.size())));
  return vectors_.emplace_back(gpu_.upload<float>(padded)).get();
}

void WeightStore::allocate() {
  int64_t shared_bytes = 0;
  for (Entry& entry : entries_) {
    if (may_fail(entry.upload)) {
      place(entry.upload, entry.memory);
    } else {
      shared_bytes += all_bytes(entry.upload);
    }
  }
  memory_ = device_array<std::byte>(shared_bytes);
  for (std::byte* next = memory_.get(); const Entry& entry : entries_) {
    if (may_fail(entry.upload)) continue;
    entry.upload.segment->chunks = next;
    next += all_bytes(entry.upload);
  }
}

void WeightStore::upload(const std::function<void(int64_t, int64_t)>& on_progress) {
  for (size_t i = 0; i < multiplied_.size(); ++i) {
    multiplied_[i]->next = multiplied_[(i + 1) % multiplied_.size()];
  }
  allocate();
  std::vector<Entry*> pending;
  pending.reserve(entries_.size());
  for (Entry& entry : entries_) pending.push_back(&entry);

  // A segment that its compact form cannot hold exactly goes again, in a plainer one.
  for (bool first_try = true; !pending.empty(); first_try = false) {
    std::vector<Upload*> uploads(pending.size());
    std::ranges::transform(pending, uploads.begin(), [](Entry* entry) { return &entry->upload; });
    run_uploads(gpu_, uploads, first_try ? on_progress : nullptr);

    std::erase_if(pending, [](Entry* entry) { return entry->upload.result == Upload::kExact; });
    for (Entry* entry : pending) {
      Upload& upload = entry->upload;
      choose_layout(
          upload, upload.result == Upload::kNotBfloat16 ? WeightType::kF32 : upload.sent_as, false);
      place(upload, entry->memory);
    }
  }
  gpu_.synchronize();
}

int64_t WeightStore::bytes() const {
  int64_t sum = 0;
  for (const Entry& entry : entries_) sum += all_bytes(entry.upload);
  return sum;
}

int64_t WeightStore::step_bytes() const {
  int64_t sum = 0;
  for (const Entry& entry : entries_) {
    if (entry.role != MatrixRole::kLookup) sum += entry.upload.segment->bytes();
  }
  return sum;
}

}  // namespace llamarada::cuda
