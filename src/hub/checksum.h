// The Hub names a file's content by SHA-256 if it is large, and by git's SHA-1 if not.
#pragma once

#include <nettle/sha1.h>
#include <nettle/sha2.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace llamarada::hub {

inline constexpr size_t kSha1Digits = 40, kSha256Digits = 64;

inline bool is_hex(std::string_view text, size_t n_digits) {
  return text.size() == n_digits && text.find_first_not_of("0123456789abcdef") == text.npos;
}

class Checksum {
 public:
  Checksum(size_t n_digits, uint64_t file_size);
  void add(std::string_view bytes);
  std::string finish();  // in hexadecimal

 private:
  bool is_sha256_;
  sha256_ctx sha256_;
  sha1_ctx sha1_;
};

}  // namespace llamarada::hub
