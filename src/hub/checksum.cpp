#include "src/hub/checksum.h"

#include <vector>

#include "src/base/format.h"

namespace llamarada::hub {

Checksum::Checksum(size_t n_digits, uint64_t file_size) : is_sha256_(n_digits == kSha256Digits) {
  sha256_init(&sha256_);
  sha1_init(&sha1_);
  if (!is_sha256_) add(formatted("blob {}", file_size) + '\0');
}

void Checksum::add(std::string_view bytes) {
  const auto* data = reinterpret_cast<const uint8_t*>(bytes.data());
  is_sha256_ ? sha256_update(&sha256_, bytes.size(), data)
             : sha1_update(&sha1_, bytes.size(), data);
}

std::string Checksum::finish() {
  std::vector<uint8_t> digest(is_sha256_ ? SHA256_DIGEST_SIZE : SHA1_DIGEST_SIZE);
  is_sha256_ ? sha256_digest(&sha256_, digest.size(), digest.data())
             : sha1_digest(&sha1_, digest.size(), digest.data());
  std::string digits;
  for (const int byte : digest) digits += formatted("{:02x}", byte);
  return digits;
}

}  // namespace llamarada::hub
