// One model's KV cache in GPU memory.
#pragma once

#include "kernels/cuda/attention.h"

namespace llamarada::cuda {

// Layers lie apart, each with all its pages, so that one kernel's reads stay close together.
class PagedCache {
 public:
  // `shape` has its format and sizes set. The pages come later, as they take what memory is left.
  PagedCache(const KvCache& shape, int n_layers)
      : shape_(shape), n_layers_(n_layers), part_bytes_(shape.page_bytes()) {}

  // `tables` is [n_slots, table_size], and outlives the cache.
  void allocate(int n_pages, const int32_t* tables, int table_size) {
    n_pages_ = n_pages;
    pages_ = device_array<std::byte>(page_bytes() * n_pages);
    shape_.page_tables = tables;
    shape_.table_size = table_size;
  }

  void clear(const Gpu& gpu) const { gpu.clear(pages_.get(), page_bytes() * n_pages_); }

  KvFormat format() const { return shape_.format; }
  int n_layers() const { return n_layers_; }
  int64_t page_bytes() const { return part_bytes_ * n_layers_; }

  // One layer's part of a page.
  std::span<std::byte> part(int64_t layer, int32_t page) const {
    return {pages_.get() + (layer * n_pages_ + page) * part_bytes_,
            static_cast<size_t>(part_bytes_)};
  }

  KvCache layer(int index) const {
    KvCache view = shape_;
    view.pages = part(index, 0).data();
    return view;
  }

 private:
  KvCache shape_;
  int n_layers_;
  int64_t part_bytes_, n_pages_ = 0;
  DeviceArray<std::byte> pages_;
};

}  // namespace llamarada::cuda
