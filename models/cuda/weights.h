// A model's weights in GPU memory.
#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "kernels/cuda/matrix.h"
#include "kernels/cuda/runtime.h"
#include "models/cuda/upload.h"
#include "models/weights.h"

namespace llamarada::cuda {

// Adding matrices and vectors only plans them, so that their size is known before upload().
class WeightStore {
 public:
  WeightStore(const Gpu& gpu, bool pack_bf16) : gpu_(gpu), pack_bf16_(pack_bf16) {}

  // `stored` must last until upload() returns.
  const Matrix* add(const StoredMatrix& stored, MatrixRole role);
  // Null if empty; else followed by zeros up to a padded stride.
  const float* add(const std::vector<float>& values);

  void upload(const std::function<void(int64_t done, int64_t total)>& on_progress = {});

  int64_t bytes() const;
  int64_t step_bytes() const;                // without an embedding that is only looked up
  bool float32() const { return float32_; }  // every matrix that is multiplied runs as F32

 private:
  struct Entry {
    Upload upload;
    MatrixRole role;
    DeviceArray<std::byte> memory;  // if the upload may fail: chunks, then overflow records
  };

  void allocate();
  void add_segment(Matrix& matrix, const MatrixPart& first, const MatrixPart* second, int n_rows,
                   MatrixRole role);

  Gpu gpu_;
  bool pack_bf16_, float32_ = true;
  std::deque<Matrix> matrices_;
  std::vector<Matrix*> multiplied_;  // in the order of a step, which the next repeats
  std::deque<Entry> entries_;
  DeviceArray<std::byte> memory_;  // of all other entries, as each allocation wastes up to 2 MB
  std::vector<DeviceArray<float>> vectors_;
};

using GpuWeights = Weights<const Matrix*, const float*>;

}  // namespace llamarada::cuda
