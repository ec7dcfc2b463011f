// The only file that includes Boost, which is slow to compile.
#include "src/server/http.h"

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <charconv>
#include <csignal>
#include <set>

#include "src/base/error.h"

namespace llamarada::server {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using namespace std::chrono_literals;
using asio::awaitable;
using asio::ip::tcp;
using boost::system::error_code;
using Clock = std::chrono::steady_clock;
using Parser = http::request_parser<http::string_body>;

constexpr int kWorkers = 4;
constexpr size_t kReadBytes = 16 << 10;
constexpr auto kSweepInterval = 100ms;
constexpr auto kNever = Clock::time_point::max();

auto into(error_code& error) { return asio::redirect_error(asio::use_awaitable, error); }

class Connection;

// What the connections of one run share.
struct Site {
  Service& service;
  HttpLimits limits;
  asio::thread_pool workers{kWorkers};
  std::set<Connection*> connections = {};
  bool is_stopping = false;
};

std::string path_of(std::string_view target) {
  target = target.substr(0, target.find('?'));
  std::string path;
  for (size_t i = 0; i < target.size(); ++i) {
    const std::string_view digits = target.substr(i + 1, 2);
    uint8_t byte = 0;
    const bool is_escape =
        target[i] == '%' &&
        std::from_chars(digits.begin(), digits.end(), byte, 16).ptr - digits.begin() == 2;
    path += is_escape ? static_cast<char>(byte) : target[i];
    if (is_escape) i += 2;
  }
  return path;
}

HttpRequest head_of(const Parser::value_type& message) {
  HttpRequest request{
      .method = message.method() == http::verb::head ? "GET" : std::string(message.method_string()),
      .path = path_of(message.target()),
      .host = std::string(message[http::field::host]),
      .authorization = std::string(message[http::field::authorization]),
      .origin = {}};
  if (message.count(http::field::origin) > 0) request.origin.emplace(message[http::field::origin]);
  return request;
}

class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Site& site, tcp::socket socket)
      : site_(site), socket_(std::move(socket)), alarm_(socket_.get_executor(), kNever) {
    error_code found_by_first_read;
    std::ignore = socket_.set_option(tcp::no_delay(true), found_by_first_read);
    std::ignore = socket_.non_blocking(true, found_by_first_read);
    site_.connections.insert(this);
  }
  ~Connection() { site_.connections.erase(this); }

  // A failed write throws, which ends the connection and the work for it.
  awaitable<void> serve() {
    if (std::ssize(site_.connections) > site_.limits.max_connections) {
      co_await send(site_.service.refusal(
          503, formatted("the server is at its limit of {} connections; try again shortly",
                         site_.limits.max_connections)));
    } else {
      do {
        std::optional<HttpResponse> response = co_await answer_next();
        if (!response) co_return;
        co_await send(std::move(*response));
      } while (keep_alive_);
    }
    co_await linger();
  }

  // Interrupts a read or write that has had its time.
  void sweep(Clock::time_point now) {
    if (now >= deadline_ || (site_.is_stopping && is_between_requests_)) socket_.cancel();
  }

 private:
  void allow(Clock::duration time) { deadline_ = Clock::now() + time; }

  awaitable<error_code> read_more() {
    error_code error;
    const size_t n_read = co_await socket_.async_read_some(input_.prepare(kReadBytes), into(error));
    input_.commit(n_read);
    co_return error;
  }

  // Parses the head if that is still to come, and otherwise the body.
  awaitable<error_code> read_part(Parser& parser) {
    const bool is_body = parser.is_header_done();
    allow(site_.limits.idle_time);
    while (!(is_body ? parser.is_done() : parser.is_header_done())) {
      error_code error = http::error::need_more;
      is_between_requests_ = input_.size() == 0 && !parser.got_some();
      if (input_.size() > 0) input_.consume(parser.put(input_.data(), error));
      if (error == http::error::need_more) {
        // The parser bounds no line between chunks.
        if (input_.size() > kMaxHeaderBytes) co_return http::error::header_limit;
        error = co_await read_more();
        if (is_body) allow(site_.limits.idle_time);
      }
      if (error) co_return error;
    }
    deadline_ = kNever;
    co_return error_code();
  }

  // Nothing if the client has left, or has let the connection lie idle.
  std::optional<HttpResponse> refusal_for(error_code error) {
    Service& service = site_.service;
    if (std::exchange(is_between_requests_, false)) return std::nullopt;
    if (error == asio::error::operation_aborted) {
      return service.refusal(408, formatted("the request stalled for {} s; send it in one go",
                                            site_.limits.idle_time.count()));
    }
    if (error == http::error::body_limit) {
      return service.refusal(
          413, formatted("the body is over the limit of {} bytes; shorten it", kMaxBodyBytes));
    }
    if (error == http::error::header_limit) {
      return service.refusal(431, formatted("the headers are over the limit of {} bytes; shorten "
                                            "them",
                                            kMaxHeaderBytes));
    }
    return service.refusal(
        400, formatted("the request is malformed ({}); send plain HTTP/1.1", error.message()));
  }

  awaitable<std::optional<HttpResponse>> answer_next() {
    Parser parser;
    parser.header_limit(kMaxHeaderBytes);
    parser.body_limit(kMaxBodyBytes);
    keep_alive_ = wants_head_only_ = false;
    error_code error = co_await read_part(parser);
    if (error) co_return refusal_for(error);

    Parser::value_type& message = parser.get();
    HttpRequest request = head_of(message);
    wants_head_only_ = message.method() == http::verb::head;
    knows_chunks_ = message.version() >= 11;
    if (auto refusal = site_.service.screen(request)) co_return std::move(refusal);

    if (knows_chunks_ && boost::beast::iequals(message[http::field::expect], "100-continue")) {
      co_await write("HTTP/1.1 100 Continue\r\n\r\n");
    }
    error = co_await read_part(parser);
    if (error) co_return refusal_for(error);
    request.body = std::move(message.body());
    keep_alive_ = knows_chunks_ && parser.keep_alive();

    if (request.body.empty()) co_return co_await respond(request, waker());
    co_return co_await asio::co_spawn(site_.workers, respond(request, waker()),
                                      asio::use_awaitable);
  }

  awaitable<HttpResponse> respond(const HttpRequest& request, Wake wake) {
    co_return site_.service.respond(request, std::move(wake));
  }

  Wake waker() {
    return [connection = weak_from_this(), executor = socket_.get_executor()] {
      asio::post(executor, [connection] {
        if (const auto self = connection.lock()) self->ring();
      });
    };
  }

  void ring() {
    has_rung_ = true;
    alarm_.cancel();
  }

  // While a response is pending, only a read can tell that the client has left.
  void watch() {
    socket_.async_wait(tcp::socket::wait_read, [connection = weak_from_this()](error_code error) {
      const auto self = connection.lock();
      if (!self || error || !self->is_watching_) return;
      self->input_.commit(self->socket_.read_some(self->input_.prepare(kReadBytes), error));
      if (error && error != asio::error::would_block) {
        self->has_left_ = true;
        self->ring();
      } else if (self->input_.size() <= kMaxBodyBytes) {
        self->watch();
      }
    });
  }

  std::string head(const HttpResponse& response) {
    keep_alive_ = keep_alive_ && !site_.is_stopping;
    const std::string reason(http::obsolete_reason(http::int_to_status(response.status)));
    std::string text = formatted("HTTP/1.1 {} {}\r\nContent-Type: {}\r\n", response.status, reason,
                                 response.content_type);
    for (const auto& [name, value] : response.headers) text += name + ": " + value + "\r\n";
    if (!keep_alive_) text += "Connection: close\r\n";
    if (!response.is_streamed)
      return text + formatted("Content-Length: {}\r\n\r\n", response.body.size());
    return text + (knows_chunks_ ? "Transfer-Encoding: chunked\r\n\r\n" : "\r\n");
  }

  std::string chunk(std::string data, bool is_last) const {
    if (!knows_chunks_) return data;
    if (!data.empty()) data = formatted("{:x}\r\n{}\r\n", data.size(), data);
    return is_last ? data + "0\r\n\r\n" : data;
  }

  awaitable<void> send(HttpResponse response) {
    if (response.is_streamed) co_await write(head(response));
    if (response.pending) co_await follow(response);
    if (response.is_streamed || has_left_) co_return;
    if (wants_head_only_) {
      co_await write(head(response));
    } else {
      co_await write(head(response) + response.body);
    }
  }

  // What is made during a slow write goes out with the next one.
  awaitable<void> follow(HttpResponse& response) {
    is_watching_ = true;
    watch();
    for (bool is_done = false; !is_done && !has_left_;) {
      has_rung_ = false;
      is_done = response.pending->advance(response);
      if (response.is_streamed) co_await write(chunk(std::exchange(response.body, {}), is_done));
      error_code rung;
      if (!is_done && !has_rung_) co_await alarm_.async_wait(into(rung));
    }
    response.pending.reset();
    keep_alive_ = keep_alive_ && !has_left_;
    is_watching_ = false;
    socket_.cancel();
  }

  awaitable<void> write(std::string bytes) {
    for (asio::const_buffer rest = asio::buffer(bytes); rest.size() > 0;) {
      allow(site_.limits.idle_time);
      rest += co_await socket_.async_write_some(rest, asio::use_awaitable);
    }
    deadline_ = kNever;
  }

  // Closing with input unread resets the connection, and the client may lose the response.
  awaitable<void> linger() {
    socket_.shutdown(tcp::socket::shutdown_send);
    allow(2s);
    for (error_code error; !error && Clock::now() < deadline_;) {
      input_.clear();
      error = co_await read_more();
    }
  }

  Site& site_;
  tcp::socket socket_;
  asio::steady_timer alarm_;  // never expires; cancelling it wakes `follow`
  boost::beast::flat_buffer input_;
  Clock::time_point deadline_ = kNever;
  bool keep_alive_ = false, knows_chunks_ = true, wants_head_only_ = false;  // of this request
  bool is_between_requests_ = false, is_watching_ = false, has_rung_ = false, has_left_ = false;
};

awaitable<void> accept(tcp::acceptor& acceptor, Site& site) {
  asio::steady_timer pause(acceptor.get_executor());
  while (!site.is_stopping) {
    error_code error;
    tcp::socket socket = co_await acceptor.async_accept(into(error));
    if (error) {  // out of descriptors, as a rule
      pause.expires_after(kSweepInterval);
      co_await pause.async_wait(asio::use_awaitable);
      continue;
    }
    const auto connection = std::make_shared<Connection>(site, std::move(socket));
    asio::co_spawn(acceptor.get_executor(), connection->serve(),
                   [connection](const std::exception_ptr&) {});
  }
}

// One timer for all connections, so that a token costs no system call but its write.
awaitable<void> sweep(Site& site) {
  asio::steady_timer timer(co_await asio::this_coro::executor);
  while (!site.is_stopping || !site.connections.empty()) {
    timer.expires_after(kSweepInterval);
    co_await timer.async_wait(asio::use_awaitable);
    for (Connection* connection : site.connections) connection->sweep(Clock::now());
  }
}

}  // namespace

struct HttpServer::Network {
  asio::io_context context;
  tcp::acceptor acceptor{context};
  tcp::endpoint endpoint;
  asio::signal_set signals{context};
};

HttpServer::HttpServer(const std::string& host, int port) : network_(std::make_unique<Network>()) {
  error_code error;
  const auto found = tcp::resolver(network_->context)
                         .resolve(host, std::to_string(port), tcp::resolver::passive, error);
  if (error) fail("cannot resolve '{}': {}; check --host", host, error.message());
  network_->endpoint = *found.begin();
}

HttpServer::~HttpServer() = default;

bool HttpServer::is_loopback() const { return network_->endpoint.address().is_loopback(); }

std::string HttpServer::host() const {
  const asio::ip::address address = network_->endpoint.address();
  return address.is_v6() ? "[" + address.to_string() + "]" : address.to_string();
}

int HttpServer::port() const { return network_->endpoint.port(); }

void HttpServer::listen() try {
  network_->acceptor = tcp::acceptor(network_->context, network_->endpoint);
  network_->endpoint = network_->acceptor.local_endpoint();
} catch (const boost::system::system_error& error) {
  fail("cannot listen on {}:{}: {}; choose another --host or --port", host(), port(),
       error.code().message());
}

void HttpServer::run(Service& service, const HttpLimits& limits,
                     const std::function<void()>& on_start, const std::function<void()>& on_stop) {
  asio::io_context& context = network_->context;
  Site site{service, limits};
  asio::signal_set& signals = network_->signals;
  signals.add(SIGINT);
  signals.add(SIGTERM);
  signals.async_wait([&](error_code, int) {
    signals.clear();
    site.is_stopping = true;
    network_->acceptor.close();
    on_stop();
  });
  const auto rethrow = [](const std::exception_ptr& error) {
    if (error) std::rethrow_exception(error);
  };
  asio::co_spawn(context, accept(network_->acceptor, site), rethrow);
  asio::co_spawn(context, sweep(site), rethrow);
  on_start();
  context.run();
}

void HttpServer::stop() {
  asio::post(network_->context, [this] { network_->signals.cancel(); });
}

}  // namespace llamarada::server
