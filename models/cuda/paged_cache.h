// The KV cache in GPU memory.
#pragma once

#include "kernels/cuda/attention.h"
#include "models/memory_plan.h"

namespace llamarada::cuda {

// Layers lie apart, each with all its pages, so that one kernel's reads stay close together.
class PagedCache {
 public:
  // `shape` has its format and sizes set.
  PagedCache(const Gpu& gpu, const KvCache& shape, int n_layers, int n_slots, const CachePlan& plan)
      : shape_(shape),
        part_bytes_(shape.page_bytes()),
        n_pages_(plan.n_pages),
        pages_(device_array<std::byte>(part_bytes_ * n_pages_ * n_layers)),
        tables_(gpu.zeros<int32_t>(int64_t{n_slots} * plan.table_size())) {
    shape_.page_tables = tables_.get();
    shape_.table_size = plan.table_size();
  }

  KvCache layer(int index) const {
    KvCache view = shape_;
    view.pages = part(index, 0);
    return view;
  }

  // One layer's part of a page.
  std::byte* part(int64_t layer, int32_t page) const {
    return pages_.get() + (layer * n_pages_ + page) * part_bytes_;
  }
  int64_t part_bytes() const { return part_bytes_; }

  int32_t* table(int64_t slot) const { return tables_.get() + slot * shape_.table_size; }

 private:
  KvCache shape_;
  int64_t part_bytes_, n_pages_;
  DeviceArray<std::byte> pages_;
  DeviceArray<int32_t> tables_;
};

}  // namespace llamarada::cuda
