#include "src/hub/http.h"

#include <curl/curl.h>
#include <dlfcn.h>

#include <algorithm>
#include <cctype>
#include <exception>

#include "src/text/unicode.h"

namespace llamarada::hub {
namespace {

constexpr int kMaxRedirects = 10;

// Linking libcurl would load some thirty libraries into every run, downloading or not.
class Curl {
  void* library_ = dlopen("libcurl.so.4", RTLD_LAZY);

  template <class Function>
  Function* load(const char* name) const {
    void* symbol = library_ ? dlsym(library_, name) : nullptr;
    if (!symbol) fail("downloads need libcurl ({}); install it, or give a model's path", dlerror());
    return reinterpret_cast<Function*>(symbol);
  }

 public:
#define LLAMARADA_CURL_FUNCTION(name) \
  decltype(curl_easy_##name)* name = load<decltype(curl_easy_##name)>("curl_easy_" #name)
  LLAMARADA_CURL_FUNCTION(init);
  LLAMARADA_CURL_FUNCTION(reset);
  LLAMARADA_CURL_FUNCTION(setopt);
  LLAMARADA_CURL_FUNCTION(perform);
  LLAMARADA_CURL_FUNCTION(getinfo);
  LLAMARADA_CURL_FUNCTION(strerror);
  LLAMARADA_CURL_FUNCTION(cleanup);
#undef LLAMARADA_CURL_FUNCTION
};

const Curl& curl() {
  static const Curl functions;
  return functions;
}

struct Transfer {
  void* handle;
  const HttpClient::Sink* sink;
  Response response = {};
  std::exception_ptr thrown = {};  // must not unwind through libcurl
};

size_t on_header(char* data, size_t /*one*/, size_t size, Transfer* transfer) {
  curl().getinfo(transfer->handle, CURLINFO_RESPONSE_CODE, &transfer->response.status);
  const std::string_view line(data, size);
  const size_t colon = line.find(':');
  if (colon == std::string::npos) return size;
  std::string name(line.substr(0, colon));
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  transfer->response.headers[name] = trim(line.substr(colon + 1));
  return size;
}

size_t on_body(char* data, size_t /*one*/, size_t size, Transfer* transfer) {
  if (transfer->response.status >= 400) return 0;  // an error page, of any length: stop here
  if (transfer->response.status >= 300) return size;
  try {
    (*transfer->sink)(transfer->response, {data, size});
    return size;
  } catch (...) {
    transfer->thrown = std::current_exception();
    return 0;
  }
}

std::string percent_encoded(std::string_view path) {
  std::string encoded;
  for (const unsigned char c : path) {
    const bool plain = std::isalnum(c) || std::string_view("/-._~").find(c) != std::string::npos;
    encoded += plain ? std::string(1, c) : formatted("%{:02X}", int{c});
  }
  return encoded;
}

void check_status(long status, std::string_view what) {
  if (status == 408 || status == 429 || status >= 500) {
    throw TransientError(
        formatted("the Hub cannot serve {} now (HTTP {}); try later", what, status));
  }
  if (status == 401 || status == 403) {
    fail(
        "the Hub refuses {} (HTTP {}); check the name, and for a gated or private model set "
        "HF_TOKEN to a token with access",
        what, status);
  }
  if (status >= 400) fail("the Hub has no {} (HTTP {}); check the name", what, status);
}

}  // namespace

std::string Response::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

HttpClient::HttpClient(const HubOptions& options) : options_(options), root_(options.endpoint) {
  if (!root_.starts_with("https://") && !root_.starts_with("http://")) {
    fail("HF_ENDPOINT is not a web address; start it with https://");
  }
  if (!std::ranges::all_of(options.token, [](unsigned char c) { return std::isgraph(c); })) {
    fail("the Hugging Face token holds a space or a control character; set HF_TOKEN again");
  }
  if (!root_.ends_with('/')) root_ += '/';
  handle_ = curl().init();
  if (!handle_) fail("libcurl could not start; give a model's path");
}

HttpClient::~HttpClient() { curl().cleanup(handle_); }

Response HttpClient::head(std::string_view path, std::string_view what) {
  return follow(path, what, 0, nullptr);
}

void HttpClient::get(std::string_view path, std::string_view what, uint64_t offset,
                     const Sink& sink) {
  follow(path, what, offset, &sink);
}

Response HttpClient::follow(std::string_view path, std::string_view what, uint64_t offset,
                            const Sink* sink) {
  std::string url = root_ + percent_encoded(path);
  for (int i = 0; i <= kMaxRedirects; ++i) {
    Response response = send(url, what, offset, sink);
    check_status(response.status, what);
    if (response.status < 300) return response;
    const char* target = nullptr;
    curl().getinfo(handle_, CURLINFO_REDIRECT_URL, &target);
    if (!target) break;
    url = target;
    if (!sink && !is_endpoint(url) && !response.header("x-linked-etag").empty()) return response;
  }
  fail("the redirects for {} lead nowhere; check HF_ENDPOINT", what);
}

Response HttpClient::send(const std::string& url, std::string_view what, uint64_t offset,
                          const Sink* sink) {
  Transfer transfer{handle_, sink};
  const auto set = [&](CURLoption option, auto value) {
    if (curl().setopt(handle_, option, value) == CURLE_OK) return;
    fail("libcurl refuses its option {}; install version 7.85 or later", int{option});
  };
  curl().reset(handle_);
  set(CURLOPT_URL, url.c_str());
  set(CURLOPT_PROTOCOLS_STR, root_.starts_with("https") ? "https" : "http,https");
  set(CURLOPT_USERAGENT, "llamarada");
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_NOBODY, sink ? 0L : 1L);
  set(CURLOPT_BUFFERSIZE, 1L << 19);
  set(CURLOPT_CONNECTTIMEOUT, std::min(long{options_.timeout_s}, 10L));
  set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  set(CURLOPT_LOW_SPEED_TIME, long{options_.timeout_s});
  set(CURLOPT_HEADERFUNCTION, on_header);
  set(CURLOPT_HEADERDATA, &transfer);
  set(CURLOPT_WRITEFUNCTION, on_body);
  set(CURLOPT_WRITEDATA, &transfer);
  if (offset > 0) set(CURLOPT_RANGE, formatted("{}-", offset).c_str());
  if (!options_.token.empty() && is_endpoint(url)) {
    set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    set(CURLOPT_XOAUTH2_BEARER, options_.token.c_str());
  }

  const CURLcode code = curl().perform(handle_);
  if (transfer.thrown) std::rethrow_exception(transfer.thrown);
  if (code != CURLE_OK && transfer.response.status < 400) {
    throw TransientError(
        formatted("cannot download {}: {}; check the network, then run again to resume", what,
                  curl().strerror(code)));
  }
  return transfer.response;
}

}  // namespace llamarada::hub
