// Typed reading of a JSON document, with errors that name the file and the field.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace llamarada {

// A place in a document, which it keeps alive. The place may hold nothing.
class JsonView {
 public:
  JsonView() = default;  // nothing, in no document

  // The document must be an object, of at most 16 MiB and 64 levels.
  static JsonView parse(std::string_view text, const std::filesystem::path& source);
  static JsonView read(const std::filesystem::path& file);
  // Nothing if a model's folder has no such file.
  static JsonView read_in(const std::filesystem::path& folder, std::string_view name);

  explicit operator bool() const;                        // present, and not null
  bool is_written() const { return value_ != nullptr; }  // present, though perhaps null
  bool is_set() const;                                   // and not false, zero or empty either
  bool is_text() const;
  bool is_object() const;
  std::string source() const;  // the file, for messages

  // Each fails on a value of another kind. Where there is none, the first three give nothing.
  JsonView operator[](std::string_view key) const;
  std::vector<std::string_view> keys() const;
  std::vector<JsonView> items(size_t limit = 4096) const;  // any other value is its own only item
  int64_t integer() const;
  double number() const;
  bool flag() const;
  std::string_view text() const;

  int64_t integer_or(int64_t absent) const { return *this ? integer() : absent; }
  double number_or(double absent) const { return *this ? number() : absent; }
  bool flag_or(bool absent) const { return *this ? flag() : absent; }

  // Fails with "FILE: FIELD is VALUE, " and the complaint.
  [[noreturn]] void refuse(std::string_view complaint) const;

 private:
  struct Document;

  JsonView at(const nlohmann::json* value, std::string_view field) const;
  void expect(bool is_right, std::string_view kind) const;

  std::shared_ptr<const Document> document_;
  const nlohmann::json* value_ = nullptr;
  std::string field_;  // "rope_scaling.factor"
};

}  // namespace llamarada
