#include "tests/hub/mock_server.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <sstream>
#include <utility>

#include "src/base/error.h"

namespace llamarada::test {

MockServer::MockServer(std::function<MockReply(const MockRequest&)> answer)
    : answer_(std::move(answer)), socket_(socket(AF_INET, SOCK_STREAM, 0)) {
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  if (bind(socket_, generic, size) || listen(socket_, 8) || getsockname(socket_, generic, &size)) {
    fail("cannot listen on the loopback interface");
  }
  url_ = formatted("http://127.0.0.1:{}", ntohs(address.sin_port));
  thread_ = std::thread([this] {
    for (int connection; (connection = accept(socket_, nullptr, nullptr)) >= 0; close(connection)) {
      serve(connection);
    }
  });
}

MockServer::~MockServer() {
  shutdown(socket_, SHUT_RDWR);
  thread_.join();
  close(socket_);
}

std::vector<MockRequest> MockServer::take_requests() {
  const std::lock_guard lock(mutex_);
  return std::exchange(requests_, {});
}

void MockServer::serve(int connection) {
  std::string head;
  for (char c; !head.ends_with("\r\n\r\n") && read(connection, &c, 1) == 1;) head += c;
  std::istringstream lines(head);
  MockRequest request;
  lines >> request.method >> request.path;
  for (std::string line; std::getline(lines, line, '\r'); lines.ignore()) {
    const size_t colon = line.find(": ");
    if (colon != std::string::npos) request.headers[line.substr(0, colon)] = line.substr(colon + 2);
  }

  const std::lock_guard lock(mutex_);
  requests_.push_back(request);
  MockReply reply = answer_(request);
  reply.headers.emplace("Content-Length", std::to_string(reply.body.size()));
  std::string bytes = formatted("HTTP/1.1 {} Mock\r\nConnection: close\r\n", reply.status);
  for (const auto& [name, value] : reply.headers) bytes += formatted("{}: {}\r\n", name, value);
  bytes += "\r\n";
  if (request.method != "HEAD") bytes += reply.body.substr(0, reply.cut_after);
  send(connection, bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

}  // namespace llamarada::test
