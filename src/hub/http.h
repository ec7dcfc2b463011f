// Requests to the Hub, over libcurl.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "src/base/error.h"
#include "src/hub/hub.h"

namespace llamarada::hub {

// A failure that may pass: no connection, a broken transfer, a busy server.
class TransientError : public Error {
 public:
  using Error::Error;
};

struct Response {
  long status = 0;
  std::map<std::string, std::string> headers;  // by lower-case name

  std::string header(const std::string& name) const;  // or empty
};

// Follows redirects, and sends the token to the endpoint alone. A status of 400 or more throws.
class HttpClient {
 public:
  explicit HttpClient(const HubOptions& options);
  HttpClient(const HttpClient&) = delete;
  HttpClient& operator=(const HttpClient&) = delete;
  ~HttpClient();

  // In both, `path` follows the endpoint, and `what` names the resource in errors.
  // Stops at a redirect that leaves the endpoint: that is the answer which describes a large file.
  Response head(std::string_view path, std::string_view what);
  // Asks for the body from `offset` on; a server that answers 200 sends all of it.
  using Sink = std::function<void(const Response& response, std::string_view bytes)>;
  void get(std::string_view path, std::string_view what, uint64_t offset, const Sink& sink);

 private:
  Response follow(std::string_view path, std::string_view what, uint64_t offset, const Sink* sink);
  Response send(const std::string& url, std::string_view what, uint64_t offset, const Sink* sink);
  bool is_endpoint(std::string_view url) const { return url.starts_with(root_); }

  const HubOptions& options_;
  std::string root_;  // the endpoint, ending in a slash
  void* handle_;      // keeps connections open between requests
};

}  // namespace llamarada::hub
