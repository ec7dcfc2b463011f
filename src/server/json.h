// Reading a request's JSON so that no field goes unread, and the pieces for writing a response's.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace llamarada::server {

// A place in a request's body. Null is the same as absent. Reading a value of the wrong kind, or
// out of range, throws an ApiError that names the place.
class Field {
 public:
  static Field parse(std::string_view body);

  explicit operator bool() const { return value_ != nullptr; }
  bool is_text() const;
  bool is_list() const;
  bool starts_with_number() const;  // is a list that does

  Field operator[](std::string_view key);
  void ignore(std::initializer_list<std::string_view> keys);
  // Refuses the first member that has been neither looked up nor ignored.
  void refuse_the_rest() const;

  // Where there is no value, these three give nothing.
  std::vector<std::string> keys() const;
  std::vector<Field> items(size_t most) const;
  std::vector<int32_t> integers(int32_t least, int32_t most) const;

  std::string text() const;
  std::string text_or(std::string_view absent) const {
    return *this ? text() : std::string(absent);
  }
  bool flag_or(bool absent) const;
  float number_or(float absent, float least, float most) const;
  int integer_or(int absent, int least, int most) const;
  uint64_t bits_or(uint64_t absent) const;  // of a signed or unsigned integer

  std::string json() const;  // with its members in the order given

  // Refuses any text but `only`, the one value that is supported, for `reason`.
  void require(std::string_view only, std::string_view reason) const;
  // Throws "PLACE " and the complaint.
  [[noreturn]] void refuse(std::string_view complaint, std::string code = {}) const;

 private:
  using Json = nlohmann::ordered_json;

  Field at(const Json* value, std::string place) const;
  void expect(bool is_right, std::string_view kind) const;

  std::shared_ptr<const Json> value_;  // shares ownership of the whole body
  std::string place_;                  // "messages[2].content"
  std::vector<std::string> read_;
};

// In quotes and escaped. Bytes that are not UTF-8 become U+FFFD.
std::string json_text(std::string_view text);
std::string json_text_or_null(std::string_view text);  // null if it is empty

// Appends to a list of items or members.
inline void append_item(std::string& list, std::string_view item) {
  list.append(list.empty() ? "" : ",").append(item);
}

}  // namespace llamarada::server
