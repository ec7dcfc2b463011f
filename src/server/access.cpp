#include "src/server/access.h"

#include <algorithm>
#include <cctype>
#include <string_view>

#include "src/server/api_error.h"

namespace llamarada::server {
namespace {

std::string lower_case(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

// Any port will do, as a tunnel may have changed it.
std::string_view without_port(std::string_view host) {
  const size_t last = host.find_last_not_of("0123456789");
  return last != std::string_view::npos && host[last] == ':' ? host.substr(0, last) : host;
}

// In a time that depends on the length of `given` alone.
bool is_same_secret(std::string_view given, std::string_view secret) {
  size_t difference = given.size() ^ secret.size();
  for (size_t i = 0; i < given.size(); ++i) {
    difference |= static_cast<unsigned char>(given[i] ^ secret[i % secret.size()]);
  }
  return difference == 0;
}

}  // namespace

void require_local(const HttpRequest& request, const std::string& own_host) {
  const std::string host = lower_case(request.host);
  const std::string_view local_names[] = {own_host, "localhost", "127.0.0.1", "[::1]"};
  if (std::ranges::count(local_names, without_port(host)) == 0) {
    throw ApiError(403, formatted("Host is '{}'; address this server as {} or localhost",
                                  request.host, own_host));
  }
  if (request.origin && lower_case(*request.origin) != "http://" + host) {
    throw ApiError(403, formatted("a page from '{}' may not use this server; use its own page",
                                  *request.origin));
  }
}

void require_key(const HttpRequest& request, const std::string& api_key) {
  constexpr std::string_view kScheme = "bearer ";
  const std::string& given = request.authorization;
  if (lower_case(given.substr(0, kScheme.size())) != kScheme ||
      !is_same_secret(given.substr(kScheme.size()), api_key)) {
    throw ApiError(401, "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'",
                   "", "invalid_api_key");
  }
}

}  // namespace llamarada::server
