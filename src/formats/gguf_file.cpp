#include "src/formats/gguf_file.h"

#include <algorithm>
#include <type_traits>
#include <utility>

#include "src/base/error.h"
#include "src/formats/reading.h"

namespace llamarada {
namespace {

// clang-format off
enum ValueType : uint8_t {
  kUint8, kInt8, kUint16, kInt16, kUint32, kInt32, kFloat32, kBool, kString, kArray, kUint64,
  kInt64, kFloat64,
};
constexpr uint8_t kValueBytes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

// By GGUF's number. Those that name_of also gives are the ones that can be run.
constexpr std::string_view kTensorTypes[] = {
    "F32", "F16", "Q4_0", "Q4_1", "Q4_2", "Q4_3", "Q5_0", "Q5_1", "Q8_0", "Q8_1",
    "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "Q8_K", "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S",
    "IQ4_NL", "IQ3_S", "IQ2_S", "IQ4_XS", "I8", "I16", "I32", "I64", "F64", "IQ1_M",
    "BF16", "Q4_0_4_4", "Q4_0_4_8", "Q4_0_8_8", "TQ1_0", "TQ2_0", "IQ4_NL_4_4", "IQ4_NL_4_8",
    "IQ4_NL_8_8", "MXFP4", "NVFP4", "Q1_0", "Q2_0",
};
// clang-format on

constexpr uint64_t kMaxEntries = 1 << 16;   // of metadata, and of tensors
constexpr uint64_t kMaxElements = 1 << 24;  // of an array that is read
constexpr int kMaxArrayDepth = 64;
constexpr uint32_t kMaxRank = 4;
constexpr int64_t kUsualAlignment = 32, kMaxAlignment = 1 << 30;

// Reads on through a file, and never past its end.
class Cursor {
 public:
  Cursor(const MappedFile& file, size_t position) : file_(file), position_(position) {}

  size_t position() const { return position_; }

  void skip(uint64_t count, uint64_t bytes_each = 1) {
    if (count > (file_.bytes().size() - position_) / bytes_each) {
      fail("{} is cut short or damaged: its header runs past its {} bytes; download it again",
           file_.path().string(), file_.bytes().size());
    }
    position_ += count * bytes_each;
  }

  template <class Value>
  Value read() {
    skip(sizeof(Value));
    return value_at<Value>(file_.bytes(), position_ - sizeof(Value));
  }

  std::string_view read_text() {
    const auto size = read<uint64_t>();
    skip(size);
    return file_.text().substr(position_ - size, size);
  }

  // Passes over `count` values of the key. Arrays may hold arrays.
  void skip_values(std::string_view key, uint32_t type, uint64_t count, int depth = 1) {
    if (type >= std::size(kValueBytes)) {
      fail("{}: {} has values of type {}, which is not supported; convert the model again",
           file_.path().string(), in_quotes(key), type);
    }
    if (depth > kMaxArrayDepth) {
      fail("{}: {} nests arrays past the limit of {} levels; convert the model again",
           file_.path().string(), in_quotes(key), kMaxArrayDepth);
    }
    if (type == kString) {
      for (; count > 0; --count) read_text();
    } else if (type == kArray) {
      for (; count > 0; --count) {
        const auto inner_type = read<uint32_t>();
        skip_values(key, inner_type, read<uint64_t>(), depth + 1);
      }
    } else {
      skip(count, kValueBytes[type]);
    }
  }

 private:
  const MappedFile& file_;
  size_t position_;
};

// Nothing when a value of `type` is not an Element.
template <class Element>
std::optional<Element> read_element(Cursor& cursor, uint32_t type) {
  if constexpr (std::is_same_v<Element, std::string_view>) {
    if (type == kString) return cursor.read_text();
  } else if constexpr (std::is_floating_point_v<Element>) {
    if (type == kFloat32) return cursor.read<float>();
    if (type == kFloat64) return static_cast<Element>(cursor.read<double>());
    if (const auto whole = read_element<int64_t>(cursor, type)) return static_cast<Element>(*whole);
  } else {
    if (type == kUint8 || type == kBool) return cursor.read<uint8_t>();
    if (type == kInt8) return cursor.read<int8_t>();
    if (type == kUint16) return cursor.read<uint16_t>();
    if (type == kInt16) return cursor.read<int16_t>();
    if (type == kUint32) return cursor.read<uint32_t>();
    if (type == kInt32) return cursor.read<int32_t>();
    if (type == kInt64) return cursor.read<int64_t>();
    if (type == kUint64) {
      const auto value = cursor.read<uint64_t>();
      if (std::in_range<int64_t>(value)) return static_cast<int64_t>(value);
    }
  }
  return std::nullopt;
}

template <class Element>
constexpr std::string_view kKindName = std::is_integral_v<Element>         ? "an integer"
                                       : std::is_floating_point_v<Element> ? "a number"
                                                                           : "text";

std::optional<WeightType> weight_type_named(std::string_view name) {
#define X(type) WeightType::k##type,
  for (const WeightType type : {X(F32) X(F16) X(BF16) LLAMARADA_BLOCK_TYPES(X)}) {
#undef X
    if (name_of(type) == name) return type;
  }
  return std::nullopt;
}

}  // namespace

bool is_gguf(std::span<const std::byte> file) {
  return file.size() >= 4 && std::memcmp(file.data(), "GGUF", 4) == 0;
}

GgufFile::GgufFile(std::filesystem::path path) : file_(std::move(path)) {
  const std::string name = file_.path().string();
  if (!is_gguf(file_.bytes())) fail("{} is not a GGUF file; check the path", name);
  Cursor cursor(file_, 4);
  const auto version = cursor.read<uint32_t>();
  if (version != 0 && version % 0x10000 == 0) {
    fail("{} is a big-endian GGUF file; use a little-endian one", name);
  }
  if (version != 2 && version != 3) {
    fail("{} is GGUF version {}; use a file of version 2 or 3", name, version);
  }
  const auto n_tensors = cursor.read<uint64_t>();
  const auto n_values = cursor.read<uint64_t>();
  if (std::max(n_tensors, n_values) > kMaxEntries) {
    fail("{} claims {} tensors and {} keys, and the limit is {} of each; download it again", name,
         n_tensors, n_values, kMaxEntries);
  }

  for (uint64_t i = 0; i < n_values; ++i) {
    const std::string_view key = cursor.read_text();
    Value value{.type = cursor.read<uint32_t>()};
    if (value.type == kArray) {
      value.type = cursor.read<uint32_t>();
      value.count = cursor.read<uint64_t>();
    }
    value.offset = cursor.position();
    cursor.skip_values(key, value.type, value.count);
    if (!values_.emplace(key, value).second) {
      fail("{} has the key {} twice; convert the model again", name, in_quotes(key));
    }
  }

  for (uint64_t i = 0; i < n_tensors; ++i) {
    TensorEntry& entry = tensors_.emplace_back();
    entry.name = cursor.read_text();
    const auto rank = cursor.read<uint32_t>();
    if (rank > kMaxRank) {
      fail("{}: tensor {} claims {} dimensions; download the file again", name,
           in_quotes(entry.name), rank);
    }
    for (uint32_t n = 0; n < rank; ++n) {
      entry.shape.insert(entry.shape.begin(), cursor.read<uint64_t>());
    }
    entry.type = cursor.read<uint32_t>();
    entry.offset = cursor.read<uint64_t>();
  }

  const int64_t alignment = integer("general.alignment").value_or(kUsualAlignment);
  if (alignment < 1 || alignment > kMaxAlignment || alignment % 8 != 0) {
    fail("{}: general.alignment is {}, and must be a multiple of 8; convert the model again", name,
         alignment);
  }
  for (const TensorEntry& entry : tensors_) {
    if (entry.offset % alignment == 0) continue;
    fail("{}: tensor {} does not start at a multiple of {} bytes; download the file again", name,
         in_quotes(entry.name), alignment);
  }
  data_start_ = round_up<uint64_t>(cursor.position(), alignment);
}

std::vector<std::string_view> GgufFile::keys() const {
  std::vector<std::string_view> result;
  result.reserve(values_.size());
  for (const auto& [key, value] : values_) result.push_back(key);
  return result;
}

template <class Element>
std::vector<Element> GgufFile::elements(std::string_view key) const {
  const auto found = values_.find(key);
  if (found == values_.end()) return {};
  const Value& value = found->second;
  if (value.count > kMaxElements) {
    fail("{}: {} has {} values, and the limit is {}; use another model", path().string(),
         in_quotes(key), value.count, kMaxElements);
  }
  std::vector<Element> result;
  Cursor cursor(file_, value.offset);
  for (uint64_t i = 0; i < value.count; ++i) {
    const std::optional<Element> element = read_element<Element>(cursor, value.type);
    if (!element) {
      fail("{}: {} should be {}; convert the model again", path().string(), in_quotes(key),
           kKindName<Element>);
    }
    if (i == 0) result.reserve(value.count);
    result.push_back(*element);
  }
  return result;
}

template <class Element>
std::optional<Element> GgufFile::single(std::string_view key) const {
  if (!has(key)) return std::nullopt;
  if (const uint64_t count = values_.at(key).count; count != 1) {
    fail("{}: {} has {} values, and only one is supported; use another model", path().string(),
         in_quotes(key), count);
  }
  return elements<Element>(key).front();
}

std::optional<int64_t> GgufFile::integer(std::string_view key) const {
  return single<int64_t>(key);
}

std::optional<double> GgufFile::number(std::string_view key) const { return single<double>(key); }

std::optional<bool> GgufFile::flag(std::string_view key) const {
  const std::optional<int64_t> value = integer(key);
  if (value && *value != 0 && *value != 1) {
    fail("{}: {} should be true or false; convert the model again", path().string(),
         in_quotes(key));
  }
  return value ? std::optional(*value == 1) : std::nullopt;
}

std::optional<std::string_view> GgufFile::text(std::string_view key) const {
  return single<std::string_view>(key);
}

std::vector<int64_t> GgufFile::integers(std::string_view key) const {
  return elements<int64_t>(key);
}

std::vector<float> GgufFile::numbers(std::string_view key) const { return elements<float>(key); }

std::vector<std::string_view> GgufFile::texts(std::string_view key) const {
  return elements<std::string_view>(key);
}

bool GgufFile::is_set(std::string_view key) const {
  if (!has(key)) return false;
  return values_.at(key).type == kString ||
         std::ranges::any_of(numbers(key), [](float value) { return value != 0; });
}

std::map<std::string_view, Tensor> GgufFile::tensors() const {
  std::map<std::string_view, Tensor> result;
  uint64_t needed = 0;
  for (const TensorEntry& entry : tensors_) {
    const std::string type_name = entry.type < std::size(kTensorTypes)
                                      ? std::string(kTensorTypes[entry.type])
                                      : formatted("number {}", entry.type);
    const std::optional<WeightType> type = weight_type_named(type_name);
    if (!type) {
      fail("{}: tensor {} has type {}, which is not supported; use a file such as Q4_K_M or Q8_0",
           path().string(), in_quotes(entry.name), type_name);
    }
    const Tensor tensor = checked_tensor(file_, entry.name, *type, entry.shape);
    if (!result.emplace(entry.name, tensor).second) {
      fail("{} has the tensor {} twice; convert the model again", path().string(),
           in_quotes(entry.name));
    }
    // An offset that would overflow the sum is past the end of any file.
    const uint64_t offset = std::min(entry.offset, uint64_t{1} << 62);
    needed = std::max(needed, data_start_ + offset + tensor.bytes());
  }
  require_size(file_, needed);
  for (const TensorEntry& entry : tensors_) {
    result.at(entry.name).data = file_.bytes().data() + data_start_ + entry.offset;
  }
  return result;
}

}  // namespace llamarada
