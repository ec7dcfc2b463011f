#include "llamarada/text_stream.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "src/text/decoder.h"
#include "src/text/stop_matcher.h"

namespace llamarada {
namespace {

class Streamer {
 public:
  Streamer(const Tokenizer& tokenizer, TextStream stream)
      : tokenizer_(tokenizer),
        shown_(std::move(stream.shown)),
        decoder_(tokenizer, stream.starts_text),
        stops_(stream.stops),
        on_text_(std::move(stream.on_text)) {}

  bool push(Token token) {
    const bool is_shown = std::ranges::count(shown_, token) > 0;
    show(stops_.push(is_shown ? decoder_.flush() + tokenizer_.piece(token).text
                              : decoder_.push(token)));
    return !stops_.stopped();
  }

  void flush() {
    if (!stops_.stopped()) show(stops_.push(decoder_.flush()));
    if (!stops_.stopped()) show(stops_.flush());
  }

 private:
  void show(std::string_view text) const {
    if (on_text_ && !text.empty()) on_text_(text);
  }

  const Tokenizer& tokenizer_;
  std::vector<Token> shown_;
  StreamDecoder decoder_;
  StopMatcher stops_;
  std::function<void(std::string_view)> on_text_;
};

}  // namespace

void stream_text(Request& request, const Tokenizer& tokenizer, TextStream stream) {
  const auto streamer = std::make_shared<Streamer>(tokenizer, std::move(stream));
  request.on_token = [streamer, before = std::move(request.on_token)](Token token) {
    return (!before || before(token)) && streamer->push(token);
  };
  request.on_last = [streamer] { streamer->flush(); };
}

}  // namespace llamarada
