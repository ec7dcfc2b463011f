#include "models/cuda/upload.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <utility>
#include <vector>

#include "kernels/cpu/convert.h"
#include "kernels/cuda/pack.h"

namespace llamarada::cuda {
namespace {

constexpr int64_t kPieceBytes = 2 << 20;
constexpr int kMostThreads = 16;

int64_t sent_row_bytes(const Upload& upload) {
  if (upload.sent_as != WeightType::kInt8) return row_bytes(upload.sent_as, upload.cols());
  return upload.cols() / BlockInt8::kSize * int64_t{sizeof(BlockInt8)};
}

// Some tiles of an upload.
struct Piece {
  int upload = 0, first_tile = 0, n_tiles = 0;
  int64_t bytes = 0;
};

std::vector<Piece> cut_into_pieces(std::span<Upload* const> uploads) {
  std::vector<Piece> pieces;
  for (int i = 0; i < std::ssize(uploads); ++i) {
    const int64_t tile_bytes = kTileRows * sent_row_bytes(*uploads[i]);
    const int step = static_cast<int>(std::max<int64_t>(kPieceBytes / tile_bytes, 1));
    const int n_tiles = uploads[i]->segment->n_tiles();
    for (int tile = 0; tile < n_tiles; tile += step) {
      const int count = std::min(step, n_tiles - tile);
      pieces.push_back({i, tile, count, count * tile_bytes});
    }
  }
  return pieces;
}

void cut_into_blocks(const Tensor& tensor, int64_t first_row, int64_t n_rows, BlockInt8* out) {
  const int64_t end = (first_row + n_rows) * tensor.cols;
  for (int64_t i = first_row * tensor.cols; i < end; i += BlockInt8::kSize, ++out) {
    out->d.exact = tensor.scales[i / tensor.group_size];
    std::memcpy(out->levels, tensor.data + i, BlockInt8::kSize);
  }
}

// Writes rows as `type`, and says whether that kept the values that the part is to run with.
bool write_rows(const MatrixPart& part, int64_t first, int64_t count, WeightType type,
                std::byte* out) {
  const Tensor& stored = part.stored;
  if (type == WeightType::kInt8) {
    cut_into_blocks(stored, first, count, reinterpret_cast<BlockInt8*>(out));
  } else if (type == stored.type) {
    std::memcpy(out, stored.row(first), count * row_bytes(type, stored.cols));
  } else {
    cpu::convert_rows(stored, first, count, type, out);
  }
  return part.run_as != WeightType::kF32 || type == WeightType::kF32 ||
         is_bfloat16(stored, first, count);
}

// One thread's way to the GPU.
class Sender {
 public:
  Sender(const Gpu& gpu, std::byte* pinned, std::byte* staged)
      : stream_(make_stream()), gpu_(gpu), pinned_(pinned), staged_(staged) {
    gpu_.stream = stream_.get();
  }

  // Returns false if values were lost on the host.
  bool send(const Upload& upload, const Piece& piece, uint32_t* overflow_count) const {
    const int64_t row_bytes = sent_row_bytes(upload);
    const int rows_in_tile = upload.second != nullptr ? kTileRows / 2 : kTileRows;
    int64_t used = 0;
    bool exact = true;
    const auto stage = [&](const MatrixPart* part) -> StoredRows {
      if (part == nullptr) return {};
      const int64_t first = int64_t{piece.first_tile} * rows_in_tile;
      const int64_t count =
          std::min<int64_t>(piece.n_tiles * rows_in_tile, part->stored.rows - first);
      exact &= write_rows(*part, first, count, upload.sent_as, pinned_ + used);
      return {staged_ + std::exchange(used, used + count * row_bytes), static_cast<int>(count)};
    };
    const PackJob job{.segment = *upload.segment,
                      .cols = upload.cols(),
                      .row_bytes = row_bytes,
                      .first_tile = piece.first_tile,
                      .n_tiles = piece.n_tiles,
                      .first = stage(upload.first),
                      .second = stage(upload.second),
                      .overflow_capacity = upload.overflow_capacity,
                      .overflow_count = overflow_count};
    gpu_.copy(staged_, pinned_, used);
    pack(gpu_, job);
    gpu_.synchronize();
    return exact;
  }

 private:
  Stream stream_;
  Gpu gpu_;
  std::byte* pinned_;
  std::byte* staged_;
};

}  // namespace

bool is_bfloat16(const Tensor& tensor, int64_t first_row, int64_t n_rows) {
  const auto* values = reinterpret_cast<const float*>(tensor.row(first_row));
  uint32_t any = 0;
  for (int64_t i = 0; i < n_rows * tensor.cols; ++i) any |= bits_as<uint32_t>(values[i]);
  return (any & 0xffff) == 0;
}

void run_uploads(const Gpu& gpu, std::span<Upload* const> uploads,
                 const std::function<void(int64_t, int64_t)>& on_progress) {
  const std::vector<Piece> pieces = cut_into_pieces(uploads);
  int64_t total = 0;
  int64_t buffer_bytes = 0;
  for (const Piece& piece : pieces) {
    total += piece.bytes;
    buffer_bytes = std::max(buffer_bytes, round_up<int64_t>(piece.bytes, 256));
  }
  const int n_threads = static_cast<int>(std::clamp<int64_t>(
      std::min<int64_t>(std::thread::hardware_concurrency(), total / kPieceBytes), 1,
      kMostThreads));
  const auto pinned = pinned_array<std::byte>(n_threads * buffer_bytes);
  const auto staged = device_array<std::byte>(n_threads * buffer_bytes);
  const auto overflow_counts = gpu.zeros<uint32_t>(std::ssize(uploads));
  gpu.synchronize();

  std::atomic<size_t> next = 0;
  std::atomic<int64_t> done = 0;
  std::vector<std::atomic<bool>> lost(uploads.size());
  const auto work = [&](int thread) {
    const Sender sender(gpu, pinned.get() + thread * buffer_bytes,
                        staged.get() + thread * buffer_bytes);
    for (size_t i = next++; i < pieces.size(); i = next++) {
      const Piece& piece = pieces[i];
      if (!lost[piece.upload] &&
          !sender.send(*uploads[piece.upload], piece, overflow_counts.get() + piece.upload)) {
        lost[piece.upload] = true;
      }
      done += piece.bytes;
      if (thread == 0 && on_progress) on_progress(done, total);
    }
  };
  std::vector<std::future<void>> others;
  for (int thread = 1; thread < n_threads; ++thread) {
    others.push_back(std::async(std::launch::async, work, thread));
  }
  work(0);
  for (auto& other : others) other.get();
  if (on_progress) on_progress(total, total);

  std::vector<uint32_t> counts(uploads.size());
  gpu.copy(counts.data(), overflow_counts.get(), std::span(counts).size_bytes());
  gpu.synchronize();
  for (size_t i = 0; i < uploads.size(); ++i) {
    const bool overflowed = counts[i] > 0 && counts[i] >= uploads[i]->overflow_capacity;
    uploads[i]->result = lost[i]      ? Upload::kNotBfloat16
                         : overflowed ? Upload::kTooManyEscapes
                                      : Upload::kExact;
  }
}

}  // namespace llamarada::cuda
