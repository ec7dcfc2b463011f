// An HTTP server on the loopback interface, for one test.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace llamarada::test {

struct MockRequest {
  std::string method, path;
  std::map<std::string, std::string> headers;

  std::string header(const std::string& name) const {
    return headers.contains(name) ? headers.at(name) : "";
  }
};

struct MockReply {
  int status = 200;
  std::string body = {};
  std::map<std::string, std::string> headers = {};
  size_t cut_after = std::string::npos;  // bytes of the body sent before hanging up
};

class MockServer {
 public:
  explicit MockServer(std::function<MockReply(const MockRequest&)> answer);
  ~MockServer();

  const std::string& url() const { return url_; }
  std::vector<MockRequest> take_requests();  // those since the last call

 private:
  void serve(int connection);

  std::function<MockReply(const MockRequest&)> answer_;
  int socket_;
  std::string url_;
  std::mutex mutex_;
  std::vector<MockRequest> requests_;
  std::thread thread_;
};

}  // namespace llamarada::test
