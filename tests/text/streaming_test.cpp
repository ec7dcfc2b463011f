#include <algorithm>
#include <random>

#include "src/text/stop_matcher.h"
#include "tests/text/tokenizers.h"

namespace llamarada::test {
namespace {

// Ids 0 to 255 are bytes.
constexpr Token kControl = 256;
constexpr Token kWord = 257;

Tokenizer byte_tokenizer(SpacePrefix prefix = SpacePrefix::kNone) {
  Vocabulary vocabulary;
  for (int byte = 0; byte < 256; ++byte) {
    vocabulary.pieces.push_back({.text = {static_cast<char>(byte)}});
  }
  vocabulary.pieces.push_back({.text = "<s>", .kind = PieceKind::kControl});
  vocabulary.pieces.push_back({.text = " word"});
  vocabulary.space_prefix = prefix;
  return Tokenizer(vocabulary);
}

TEST(StreamDecoder, HoldsACharacterUntilItsLastByte) {
  const Tokenizer tokenizer = byte_tokenizer();
  StreamDecoder decoder(tokenizer);
  std::vector<std::string> chunks;
  for (const Token token : tokenizer.encode("a🦙b鱻")) chunks.push_back(decoder.push(token));
  EXPECT_THAT(chunks, testing::ElementsAre("a", "", "", "", "🦙", "b", "", "", "鱻"));
  EXPECT_EQ(decoder.flush(), "");
}

TEST(StreamDecoder, ReplacesWhatIsNoCharacter) {
  const Tokenizer tokenizer = byte_tokenizer();
  EXPECT_EQ(decode(tokenizer, Tokens{0xE6, 0xAD}), "\uFFFD");
  EXPECT_EQ(decode(tokenizer, Tokens{0xE6, 0xAD, 'a', 0x80, 0xFF}), "\uFFFDa\uFFFD\uFFFD");
  EXPECT_EQ(decode(tokenizer, Tokens{0xED, 0xA0, 0x80}), "\uFFFD\uFFFD\uFFFD");  // a surrogate
  EXPECT_EQ(decode(tokenizer, Tokens{0xC0, 0x80}), "\uFFFD\uFFFD");              // overlong
  EXPECT_EQ(decode(tokenizer, Tokens{0xF0, 0xC3, 0xA9}), "\uFFFD\u00E9");
  EXPECT_EQ(decode(tokenizer, Tokens{0xE0, 0xA0, 0x80, 0xF4, 0x8F, 0xBF, 0xBF}),
            "\u0800\U0010FFFF");
  EXPECT_THROW(decode(tokenizer, Tokens{258}), Error);
  EXPECT_THROW(decode(tokenizer, Tokens{-1}), Error);
}

TEST(StreamDecoder, DropsOnlyTheSpaceThatTheTokenizerAdded) {
  const Tokenizer prefixing = byte_tokenizer(SpacePrefix::kEach);
  const Tokens tokens = {kControl, kWord, kControl, kWord};
  EXPECT_EQ(decode(prefixing, tokens), "word word");
  EXPECT_EQ(decode(prefixing, Tokens{' ', kWord}), " word");
  EXPECT_EQ(decode(byte_tokenizer(), tokens), " word word");
  EXPECT_EQ(StreamDecoder(prefixing, /*starts_text=*/false).push(kWord), " word");
}

TEST(StopMatcher, SendsNoPartOfAStopString) {
  StopMatcher matcher({"DEFG"});
  EXPECT_EQ(matcher.push("abDE"), "ab");
  EXPECT_FALSE(matcher.stopped());
  EXPECT_EQ(matcher.push("FGH"), "");
  EXPECT_TRUE(matcher.stopped());
  EXPECT_EQ(matcher.push("more"), "");
  EXPECT_EQ(matcher.flush(), "");
}

TEST(StopMatcher, ReleasesAFalseStartAtOnce) {
  StopMatcher matcher({"歪x"});
  EXPECT_EQ(matcher.push("歪"), "");
  EXPECT_EQ(matcher.push("歯"), "歪歯");  // two of its three bytes are the same
  EXPECT_EQ(matcher.push("歪"), "");
  EXPECT_EQ(matcher.flush(), "歪");
  EXPECT_FALSE(matcher.stopped());
}

TEST(StopMatcher, RefusesStringsThatNoTextCouldEndWith) {
  EXPECT_THROW(StopMatcher({"a", ""}), Error);
  EXPECT_THROW(StopMatcher({"\xAD"}), Error);
}

std::string text_before_stop(const std::string& text, const std::vector<std::string>& stops) {
  for (size_t end = 1; end <= text.size(); ++end) {
    for (size_t start = 0; start < end; ++start) {
      if (std::ranges::count(stops, text.substr(start, end - start)) > 0) {
        return text.substr(0, start);
      }
    }
  }
  return text;
}

TEST(StopMatcher, AgreesWithASearchHoweverTheTextIsCut) {
  std::mt19937 random(1);
  const auto letters = [&](size_t size) {
    std::string text(size, 'a');
    for (char& letter : text) letter = "aab"[random() % 3];
    return text;
  };
  for (int round = 0; round < 1000; ++round) {
    const std::vector<std::string> stops = {letters(3 + random() % 5), letters(3 + random() % 5)};
    StopMatcher matcher(stops);
    std::string text, shown;
    while (text.size() < 20) {
      const std::string chunk = letters(random() % 5);
      text += chunk;
      shown += matcher.push(chunk);
    }
    ASSERT_EQ(matcher.stopped(), text_before_stop(text, stops) != text);
    ASSERT_EQ(shown + matcher.flush(), text_before_stop(text, stops)) << text;
  }
}

}  // namespace
}  // namespace llamarada::test
