#include "src/server/server.h"

#include <algorithm>
#include <ctime>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "kernels/step.h"
#include "src/server/access.h"
#include "src/server/api_error.h"
#include "src/server/completion.h"
#include "src/server/json.h"
#include "src/server/page.h"

namespace llamarada::server {
namespace {

// Beyond one for each sequence: for idle clients, and for those that are being refused.
constexpr int kSpareConnections = 512;
constexpr std::string_view kModelPath = "/v1/models/";  // then a name

HttpResponse page_file(std::string_view type, std::string_view text) {
  return {.content_type = formatted("text/{}; charset=utf-8", type),
          .body = std::string(text),
          .headers = {{"Content-Security-Policy",
                       "default-src 'none'; script-src 'self'; style-src 'self'; connect-src "
                       "'self'; img-src data:; base-uri 'none'; form-action 'none'; "
                       "frame-ancestors 'none'"},
                      {"X-Content-Type-Options", "nosniff"},
                      {"Cache-Control", "no-cache"}}};
}

class Api : public Service {
 public:
  Api(const ServerOptions& options, const HttpServer& http, const ServedModel& model,
      Dispatcher& dispatcher)
      : model_(model),
        api_key_(options.api_key),
        loopback_host_(http.is_loopback() ? http.host() : "") {
    const auto file = [&](const char* path, std::string_view type, std::string_view text) {
      routes_[path] = {"GET", Key::kNotNeeded, [=](auto&&...) { return page_file(type, text); }};
    };
    file("/", "html", kPageHtml);
    file("/chat.css", "css", kPageStyle);
    file("/chat.js", "javascript", kPageScript);

    const auto constant = [&](const std::string& path, Key key, const std::string& json) {
      routes_[path] = {"GET", key, [=](auto&&...) { return HttpResponse{.body = json}; }};
    };
    const std::string card = formatted(
        R"({{"id":{},"object":"model","created":{},"owned_by":"llamarada","max_model_len":{}}})",
        json_text(options.model_name), std::time(nullptr), model.engine.context());
    constant("/health", Key::kNotNeeded, R"({"status":"ok"})");
    constant("/v1/models", Key::kNeeded, R"({"object":"list","data":[)" + card + "]}");
    constant(std::string(kModelPath) + options.model_name, Key::kNeeded, card);

    const auto completions = [&](const char* path, auto read_order) {
      routes_[path] = {"POST", Key::kNeeded, [&, read_order](const std::string& body, Wake wake) {
                         return complete(read_order(body, model), model, dispatcher,
                                         std::move(wake));
                       }};
    };
    completions("/v1/chat/completions", read_chat_order);
    completions("/v1/completions", read_text_order);

    routes_["/metrics"] = {"GET", Key::kNeeded,
                           [&](auto&&...) { return expose(dispatcher.metrics()); }};
  }

  std::optional<HttpResponse> screen(const HttpRequest& request) override try {
    if (!loopback_host_.empty()) require_local(request, loopback_host_);
    const auto route = routes_.find(request.path);
    const bool is_known = route != routes_.end();
    if (!api_key_.empty() && (!is_known || route->second.key == Key::kNeeded)) {
      require_key(request, api_key_);
    }
    if (!is_known) {
      if (request.path.starts_with(kModelPath))
        model_.require_name(request.path.substr(kModelPath.size()));
      return refusal(404, formatted("there is nothing at {}; the API has /v1/chat/completions, "
                                    "/v1/completions and /v1/models",
                                    request.path));
    }
    const std::string& method = route->second.method;
    if (request.method == method) return std::nullopt;
    HttpResponse response = refusal(
        405, formatted("{} does not take {}; use {}", request.path, request.method, method));
    response.headers.emplace_back("Allow", method);
    return response;
  } catch (const ApiError& error) {
    return refusal(error);
  }

  HttpResponse respond(const HttpRequest& request, Wake wake) override try {
    return routes_.at(request.path).answer(request.body, std::move(wake));
  } catch (const ApiError& error) {
    return refusal(error);
  } catch (const Error& error) {
    return refusal(400, error.what());
  } catch (...) {
    return refusal(500, describe(std::current_exception()));
  }

  HttpResponse refusal(int status, const std::string& message) override {
    return refusal(ApiError(status, message));
  }

 private:
  enum class Key : uint8_t { kNeeded, kNotNeeded };

  struct Route {
    std::string method;
    Key key = Key::kNeeded;
    std::function<HttpResponse(const std::string& body, Wake)> answer;
  };

  HttpResponse refusal(const ApiError& error) {
    const int status = error.status();
    HttpResponse response{.status = status, .body = error.json()};
    if (status == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
    if (status == 429 || status == 503) response.headers.emplace_back("Retry-After", "1");
    const std::scoped_lock lock(mutex_);
    ++n_refusals_[status];
    return response;
  }

  HttpResponse expose(Metrics metrics) {
    const std::scoped_lock lock(mutex_);
    metrics.n_refusals = n_refusals_;
    return {.content_type = "text/plain; version=0.0.4; charset=utf-8", .body = metrics.text()};
  }

  const ServedModel& model_;
  const std::string api_key_, loopback_host_;  // each may be empty
  std::map<std::string, Route> routes_;        // by path
  std::mutex mutex_;
  std::map<int, int64_t> n_refusals_;
};

}  // namespace

Server::Server(ServerOptions options)
    : options_(std::move(options)), http_(options_.host, options_.port) {
  if (!http_.is_loopback() && options_.api_key.empty()) {
    fail("other machines can reach {}, so it needs an API key; set LLAMARADA_API_KEY or --api-key",
         http_.host());
  }
  if (std::ranges::any_of(options_.api_key, [](unsigned char c) { return c <= ' ' || c > '~'; })) {
    fail("the API key holds a space, a line end or a character beyond ASCII; remove it");
  }
  http_.listen();
}

void Server::run(Engine& engine) {
  const auto& notice = options_.on_notice;
  const ServedModel model(engine, options_);
  if (!model.chat_template) notice("chat is off: " + model.why_no_chat);
  Dispatcher dispatcher(engine, options_.max_queue);
  Api api(options_, http_, model, dispatcher);

  const BackendInfo& info = engine.info();
  const HttpLimits limits = {info.n_slots + options_.max_queue + kSpareConnections,
                             std::chrono::seconds(options_.idle_seconds)};
  const auto on_start = [&] {
    notice(formatted("serving {} with {} slots and a cache of {} positions at http://{}:{}",
                     options_.model_name, info.n_slots, int64_t{info.n_pages} * kPageSize,
                     http_.host(), http_.port()));
  };
  const auto on_stop = [&] {
    notice("stopping once the requests under way have finished; a second signal stops at once");
  };
  // A failure of either loop ends the process, as the other cannot go on alone.
  const std::jthread sockets([&] {
    http_.run(api, limits, on_start, on_stop);
    dispatcher.stop();
  });
  std::exception_ptr loss;
  [&]() noexcept {
    dispatcher.run([&](const std::exception_ptr& error) {
      if (!std::exchange(loss, error)) http_.stop();
    });
  }();
  if (loss) std::rethrow_exception(loss);
}

}  // namespace llamarada::server
