#include "src/server/completion.h"

#include <ctime>
#include <mutex>
#include <utility>
#include <variant>

#include "src/server/api_error.h"
#include "src/server/choice_writer.h"
#include "src/server/json.h"

namespace llamarada::server {
namespace {

// As text: ThreadSanitizer cannot see that threads share an exception_ptr safely.
struct Failure {
  std::string cause;
};

struct Update {
  int choice = 0;
  int n_tokens = 0;  // of the choice, so far
  std::variant<std::string, ScoredToken, Outcome, Failure> news;
};

class Mailbox {
 public:
  Mailbox(int n_choices, Wake wake)
      : cancel(n_choices), n_tokens_(n_choices), wake_(std::move(wake)) {}

  // These two are for the engine's thread.
  void count_token(int choice) { ++n_tokens_[choice]; }
  void post(int choice, decltype(Update::news) news) {
    std::unique_lock lock(mutex_);
    updates_.push_back({choice, n_tokens_[choice], std::move(news)});
    const bool is_first = updates_.size() == 1;
    lock.unlock();
    if (is_first) wake_();
  }

  std::vector<Update> take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(updates_, {});
  }

  std::vector<std::atomic<bool>> cancel;  // for each choice

 private:
  std::vector<int> n_tokens_;
  Wake wake_;
  std::mutex mutex_;
  std::vector<Update> updates_;
};

Request request_for(const Order& order, int choice, const ServedModel& model,
                    const std::shared_ptr<Mailbox>& shared) {
  Mailbox* mailbox = shared.get();  // on_finish, the last to run, keeps it alive
  const Order::Prompt& prompt = order.prompt_of(choice);
  Request request = order.request;
  request.prompt = prompt.tokens;
  request.sampling.choice = choice % order.n;
  request.cancel = &mailbox->cancel[choice];
  request.on_finish = [=](const Outcome& outcome) {
    if (outcome.error) return shared->post(choice, Failure{describe(outcome.error)});
    shared->post(choice, outcome);
  };
  request.on_token = [=](Token) {
    mailbox->count_token(choice);
    return true;
  };
  if (order.n_top_logprobs) {
    report_logprobs(request, {model.engine.n_tokens(), *order.n_top_logprobs, order.echo},
                    [=](Logprob chosen, std::span<const Logprob> top) {
                      mailbox->post(choice, ScoredToken{chosen, {top.begin(), top.end()}});
                    });
  }
  stream_text(request, model.engine.tokenizer(),
              {.stops = order.stops,
               .starts_text = prompt.text.empty(),
               .on_text = [=](std::string_view text) { mailbox->post(choice, std::string(text)); },
               .shown = order.is_chat ? model.markers : std::vector<Token>()});
  return request;
}

class Completion : public Pending {
 public:
  Completion(Order order, const ServedModel& model, Wake wake)
      : order_(std::move(order)),
        model_(model),
        mailbox_(std::make_shared<Mailbox>(order_.n_choices(), std::move(wake))),
        n_tokens_(order_.n_choices()) {
    const std::string id = formatted("{:08x}{:08x}", fresh_seed(), fresh_seed());
    const char* kind = !order_.is_chat      ? "text_completion"
                       : order_.is_streamed ? "chat.completion.chunk"
                                            : "chat.completion";
    head_ = formatted(R"("id":"{}cmpl-{}","object":"{}","created":{},"model":{},"seed":{})",
                      order_.is_chat ? "chat" : "", id, kind, std::time(nullptr),
                      json_text(model.options.model_name), order_.request.sampling.seed);
    for (const Order::Prompt& prompt : order_.prompts) n_prompt_ += std::ssize(prompt.tokens);
    for (int i = 0; i < order_.n_choices(); ++i) {
      writers_.emplace_back(order_, model.engine.tokenizer(), i, id);
    }
  }
  ~Completion() override {
    for (std::atomic<bool>& cancel : mailbox_->cancel) cancel = true;
  }

  std::vector<Request> requests() const {
    std::vector<Request> result(order_.n_choices());
    for (int i = 0; i < order_.n_choices(); ++i)
      result[i] = request_for(order_, i, model_, mailbox_);
    return result;
  }

  bool advance(HttpResponse& response) override {
    for (const Update& update : mailbox_->take()) {
      if (const auto* failure = std::get_if<Failure>(&update.news)) {
        const ApiError error(500, failure->cause);
        model_.options.on_notice(formatted("a request failed: {}", error.what()));
        response.status = error.status();
        response.body += order_.is_streamed ? event(error.json()) : error.json();
        return true;
      }
      apply(update);
      ChoiceWriter& writer = writers_[update.choice];
      if (order_.is_streamed && writer.has_news()) {
        response.body += event(object(writer.take(), order_.usage_throughout));
      }
    }
    if (n_finished_ < order_.n_choices()) return false;

    if (order_.is_streamed) {
      if (order_.usage_at_end) response.body += event(object("", true));
      response.body += event("[DONE]");
    } else {
      std::string choices;
      for (ChoiceWriter& writer : writers_) append_item(choices, writer.take());
      response.body = object(choices, true);
    }
    return true;
  }

 private:
  static std::string event(const std::string& data) { return "data: " + data + "\n\n"; }

  void apply(const Update& update) {
    ChoiceWriter& writer = writers_[update.choice];
    int n_tokens = update.n_tokens;
    if (const auto* text = std::get_if<std::string>(&update.news)) writer.add(*text);
    if (const auto* token = std::get_if<ScoredToken>(&update.news)) writer.add(*token);
    if (writer.wants_no_more()) mailbox_->cancel[update.choice] = true;
    if (const auto* outcome = std::get_if<Outcome>(&update.news)) {
      writer.finish(outcome->finish);
      n_tokens = outcome->n_generated;
      // A prompt counts once, however many choices it has.
      if (update.choice % order_.n == 0) n_cached_ += outcome->n_cached;
      ++n_finished_;
    }
    n_generated_ += n_tokens - std::exchange(n_tokens_[update.choice], n_tokens);
  }

  std::string object(const std::string& choices, bool with_usage) const {
    if (!with_usage) {
      return formatted(R"({{{},"choices":[{}]{}}})", head_, choices,
                       order_.usage_at_end ? R"(,"usage":null)" : "");
    }
    return formatted(R"({{{},"choices":[{}],"usage":{{"prompt_tokens":{},"completion_tokens":{},)"
                     R"("total_tokens":{},"prompt_tokens_details":{{"cached_tokens":{}}}}}}})",
                     head_, choices, n_prompt_, n_generated_, n_prompt_ + n_generated_, n_cached_);
  }

  const Order order_;
  const ServedModel& model_;
  const std::shared_ptr<Mailbox> mailbox_;
  std::string head_;  // the members that every chunk repeats
  std::vector<ChoiceWriter> writers_;
  std::vector<int> n_tokens_;  // of each choice
  int n_finished_ = 0;
  int64_t n_prompt_ = 0, n_cached_ = 0, n_generated_ = 0;
};

}  // namespace

HttpResponse complete(Order order, const ServedModel& model, Dispatcher& dispatcher, Wake wake) {
  HttpResponse response;
  response.is_streamed = order.is_streamed;
  if (order.is_streamed) {
    response.content_type = "text/event-stream; charset=utf-8";
    // The second asks a proxy such as nginx to pass events on at once.
    response.headers = {{"Cache-Control", "no-store"}, {"X-Accel-Buffering", "no"}};
  }
  if (!order.notice.empty()) response.headers.emplace_back("Llamarada-Notice", order.notice);
  auto completion = std::make_unique<Completion>(std::move(order), model, std::move(wake));
  dispatcher.submit(completion->requests());
  response.pending = std::move(completion);
  return response;
}

}  // namespace llamarada::server
