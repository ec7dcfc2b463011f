#include "src/formats/safetensors.h"

#include <algorithm>

#include "src/base/error.h"
#include "src/base/json_nesting.h"
#include "src/formats/json_view.h"
#include "src/formats/reading.h"

namespace llamarada {
namespace {

constexpr size_t kHeaderAt = sizeof(uint64_t);

WeightType type_of(const JsonView& dtype) {
  for (const WeightType type : {WeightType::kF32, WeightType::kF16, WeightType::kBF16}) {
    if (dtype.text() == name_of(type)) return type;
  }
  dtype.refuse("which is not supported; use a model in F32, F16 or BF16, or a GGUF file");
}

// From the start of the data.
struct ByteRange {
  int64_t begin, end;

  auto operator<=>(const ByteRange&) const = default;
};

ByteRange range_of(const JsonView& offsets) {
  const std::vector<JsonView> ends = offsets.items();
  if (ends.size() != 2 || ends[0].integer() < 0 || ends[0].integer() > ends[1].integer()) {
    offsets.refuse("which is no range of bytes; download the file again");
  }
  return {ends[0].integer(), ends[1].integer()};
}

// The parser keeps the last of two equal keys, where the format allows none.
void require_unique_names(const MappedFile& file, std::string_view header, size_t n_names) {
  JsonNesting nesting;
  size_t n_written = 0;
  for (const char c : header) n_written += nesting.step(c) && c == ':' && nesting.depth() == 1;
  if (n_written != n_names)
    fail("{} names a tensor twice; download it again", file.path().string());
}

// The format has the tensors fill the rest of the file, so that it can hide nothing else.
void require_tiling(const MappedFile& file, uint64_t data_start, const JsonView& header,
                    const std::vector<std::string_view>& names) {
  std::vector<std::pair<ByteRange, std::string_view>> ranges;
  ranges.reserve(names.size());
  for (const std::string_view name : names) {
    ranges.emplace_back(range_of(header[name]["data_offsets"]), name);
  }
  std::ranges::sort(ranges);
  const int64_t data_bytes = ranges.empty() ? 0 : ranges.back().first.end;
  require_exact_size(file, data_start + data_bytes);
  int64_t end = 0;
  for (const auto& [range, name] : ranges) {
    if (range.begin != std::exchange(end, range.end)) {
      fail("{}: tensor {} overlaps another, or follows a gap; download it again",
           file.path().string(), in_quotes(name));
    }
  }
}

}  // namespace

bool is_safetensors(const MappedFile& file) {
  return file.bytes().size() > kHeaderAt && file.text()[kHeaderAt] == '{' &&
         value_at<uint64_t>(file.bytes(), 0) <= UINT32_MAX;
}

std::vector<std::pair<std::string, Tensor>> read_safetensors(const MappedFile& file,
                                                             const RenameTensor& rename) {
  refuse_stand_in(file);
  if (!is_safetensors(file)) {
    fail("{} is not a safetensors file; download it again", file.path().string());
  }
  const auto header_bytes = value_at<uint64_t>(file.bytes(), 0);
  const uint64_t data_start = kHeaderAt + header_bytes;
  require_size(file, data_start);
  const std::string_view json = file.text().substr(kHeaderAt, header_bytes);
  const JsonView header = JsonView::parse(json, file.path());
  std::vector<std::string_view> names = header.keys();
  require_unique_names(file, json, names.size());
  std::erase(names, "__metadata__");
  require_tiling(file, data_start, header, names);

  std::vector<std::pair<std::string, Tensor>> tensors;
  for (const std::string_view name : names) {
    const std::optional<std::string> new_name = rename(name);
    if (!new_name) continue;
    const JsonView entry = header[name];
    std::vector<uint64_t> shape;
    for (const JsonView& side : entry["shape"].items()) shape.push_back(side.integer());
    Tensor tensor = checked_tensor(file, name, type_of(entry["dtype"]), shape);
    const ByteRange range = range_of(entry["data_offsets"]);
    if (range.end - range.begin != tensor.bytes()) {
      entry["data_offsets"].refuse(
          formatted("and the shape needs {} bytes; download the file again", tensor.bytes()));
    }
    tensor.data = file.bytes().data() + data_start + range.begin;
    tensors.emplace_back(*new_name, tensor);
  }
  return tensors;
}

}  // namespace llamarada
