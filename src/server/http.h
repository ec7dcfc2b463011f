// HTTP/1.1 for one service. Knows no JSON and no model.
//
// One thread runs every socket. Requests with a body are answered on a few others, so that a long
// prompt being read holds up no stream.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace llamarada::server {

constexpr int kMaxHeaderBytes = 32 << 10, kMaxBodyBytes = 8 << 20;

struct HttpRequest {
  std::string method;  // HEAD comes as GET
  std::string path;    // unescaped, and without the query
  std::string host, authorization;
  std::optional<std::string> origin;
  std::string body = {};
};

struct HttpResponse;

// The part of a response that is still being made. It is destroyed when the client leaves.
class Pending {
 public:
  virtual ~Pending() = default;
  // Appends what there is to the body, without waiting. True once the response is complete.
  virtual bool advance(HttpResponse& response) = 0;
};

struct HttpResponse {
  int status = 200;
  std::string content_type = "application/json";
  std::string body = {};
  std::vector<std::pair<std::string, std::string>> headers = {};
  std::unique_ptr<Pending> pending = {};
  bool is_streamed = false;  // sent as it grows; otherwise even the status may change until the end
};

// Has Pending::advance called soon. Any thread may call it, at any time, and it never blocks.
using Wake = std::function<void()>;

// Called from several threads at once. None of these may throw.
class Service {
 public:
  virtual ~Service() = default;
  // A refusal, if the head of a request is enough for one. The body has not been read.
  virtual std::optional<HttpResponse> screen(const HttpRequest& request) = 0;
  virtual HttpResponse respond(const HttpRequest& request, Wake wake) = 0;
  virtual HttpResponse refusal(int status, const std::string& message) = 0;
};

struct HttpLimits {
  int max_connections = 0;
  // For a request's head to arrive, and for any progress in its body or in reading the response.
  std::chrono::seconds idle_time{};
};

class HttpServer {
 public:
  // Resolves the address, and opens nothing yet. Port 0 is any free one.
  HttpServer(const std::string& host, int port);
  ~HttpServer();

  bool is_loopback() const;
  std::string host() const;  // as a URL has it: "127.0.0.1", "[::1]"
  int port() const;

  void listen();
  // Until SIGTERM or SIGINT, and then until the requests under way have been answered. A second
  // signal ends the process. Calls `on_start` once signals are caught, and `on_stop` at the first.
  void run(Service& service, const HttpLimits& limits, const std::function<void()>& on_start,
           const std::function<void()>& on_stop);
  // Does what the first signal does. Any thread may call it once `run` has started.
  void stop();

 private:
  struct Network;
  std::unique_ptr<Network> network_;
};

}  // namespace llamarada::server
