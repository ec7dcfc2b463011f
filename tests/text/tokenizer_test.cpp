#include <array>
#include <iomanip>
#include <random>
#include <sstream>

#include "src/text/unicode.h"
#include "tests/text/tokenizers.h"

namespace llamarada::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::Not;

constexpr std::array kLlama2Files = {"llama2/tokenizer.bin", "llama2/tokenizer.json",
                                     "llama2/tokenizer.model", "gguf/ggml-vocab-llama-spm.gguf"};

Tokenizer llama3() { return public_tokenizer("llama3/tokenizer.bin"); }

Tokens numbers_in(const std::string& line) {
  std::istringstream stream(line);
  Tokens tokens;
  for (Token token = 0; stream >> token; stream.ignore()) tokens.push_back(token);
  return tokens;
}

void expect_ggml_vectors(const Tokenizer& tokenizer, const std::string& name) {
  constexpr std::string_view kSeparator = "\n__ggml_vocab_test__\n";
  const std::string texts = tokenizer_data("gguf/ggml-vocab-" + name + ".gguf.inp");
  std::istringstream lines(tokenizer_data("gguf/ggml-vocab-" + name + ".gguf.out"));
  size_t start = 0;
  for (std::string line; std::getline(lines, line);) {
    const std::string text = texts.substr(start, texts.find(kSeparator, start) - start);
    EXPECT_EQ(tokenizer.encode(text), numbers_in(line)) << text;
    EXPECT_EQ(decode(tokenizer, numbers_in(line)), text);
    start += text.size() + kSeparator.size();
  }
  EXPECT_EQ(start, texts.size());
}

// The data holds Qwen2's vocabulary as vocab.json and merges.txt.
Tokenizer qwen2() {
  std::istringstream lines(tokenizer_data("qwen2/merges.txt"));
  std::ostringstream merges;
  std::string line;
  std::getline(lines, line);  // the version
  for (const char* comma = ""; std::getline(lines, line); comma = ",") {
    merges << comma << std::quoted(line);
  }
  write_scratch("qwen2/tokenizer_config.json", tokenizer_data("qwen2/tokenizer_config.json"));
  return Tokenizer(read_vocabulary(write_scratch(
      "qwen2/tokenizer.json",
      R"({"normalizer": {"type": "NFC"}, "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
            {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": ")"
      R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}|)"
      R"( ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}},
            {"type": "ByteLevel", "use_regex": false}]},
          "model": {"type": "BPE", "vocab": )" +
          tokenizer_data("qwen2/vocab.json") + R"(, "merges": [)" + merges.str() + "]}}")));
}

TEST(Tokenizer, Llama2IsTheSameFromEveryFile) {
  REQUIRE_TEST_DATA();
  for (const char* name : kLlama2Files) {
    SCOPED_TRACE(name);
    const Tokenizer tokenizer = public_tokenizer(name);
    expect_ggml_vectors(tokenizer, "llama-spm");
    EXPECT_THAT(tokenizer.encode("Hello world"), ElementsAre(15043, 3186));
    EXPECT_THAT(tokenizer.encode(" Hello"), ElementsAre(29871, 15043));
    EXPECT_THAT(tokenizer.encode("🦙"), ElementsAre(29871, 243, 162, 169, 156));
    EXPECT_THAT(tokenizer.encode("a▁b"), ElementsAre(263, 289));
    EXPECT_THAT(tokenizer.encode("\xE6\xAD"), ElementsAre(29871, 0xE6 + 3, 0xAD + 3));
    EXPECT_EQ(decode(tokenizer, tokenizer.encode("<0x0A></s>")), "<0x0A></s>");
    EXPECT_THAT(tokenizer.encode_trusted("<s>a</s>b"), ElementsAre(1, 263, 2, 289));
    EXPECT_THAT(tokenizer.with_bos({1, 263}), ElementsAre(1, 263));
    EXPECT_THAT(tokenizer.vocabulary().end_tokens, ElementsAre(2));
    EXPECT_EQ(tokenizer.size(), 32000);
  }
}

TEST(Tokenizer, GivesTheIdsOfLlama2CsTests) {
  REQUIRE_TEST_DATA();
  const Tokenizer tokenizer = public_tokenizer("llama2/tokenizer.bin");
  std::istringstream lines(tokenizer_data("llama2/expected-tokens.jsonl"));
  int n_cases = 0;
  for (std::string line; std::getline(lines, line); ++n_cases) {
    const size_t start = std::string_view(R"({"text": ")").size();
    std::string text = line.substr(start, line.rfind(R"(", "tokens")") - start);
    while (text.find("\\n") != std::string::npos) text = replaced(text, "\\n", "\n");
    EXPECT_EQ(tokenizer.with_bos(tokenizer.encode(text)),
              numbers_in(line.substr(line.rfind('[') + 1)));
  }
  EXPECT_EQ(n_cases, 5);
}

TEST(Tokenizer, Llama3HasItsTrueIds) {
  REQUIRE_TEST_DATA();
  const Tokenizer tokenizer = llama3();
  expect_ggml_vectors(tokenizer, "llama-bpe");
  EXPECT_THAT(tokenizer.encode("1234567"), ElementsAre(4513, 10961, 22));
  EXPECT_THAT(tokenizer.encode("🦙"), ElementsAre(9468, 99, 247));
  EXPECT_THAT(tokenizer.encode("歪"), ElementsAre(15722, 103));
  EXPECT_THAT(tokenizer.encode(" Việt"), ElementsAre(101798));
  EXPECT_THAT(tokenizer.encode("\xE6\xAD"), ElementsAre(15722));
  EXPECT_THAT(tokenizer.with_bos({}), ElementsAre(128000));
  EXPECT_THAT(tokenizer.vocabulary().end_tokens, ElementsAre(128001, 128009));
}

TEST(Tokenizer, Qwen2NormalisesAndAddsNoBos) {
  REQUIRE_TEST_DATA();
  const Tokenizer tokenizer = qwen2();
  expect_ggml_vectors(tokenizer, "qwen2");
  EXPECT_EQ(tokenizer.encode("cafe\u0301"), tokenizer.encode("caf\u00E9"));
  EXPECT_THAT(tokenizer.with_bos({7}), ElementsAre(7));
  EXPECT_THAT(tokenizer.encode("<tool_call>"), ElementsAre(151657));  // added, but no control token
  EXPECT_EQ(tokenizer.vocabulary().eos, 151645);
  EXPECT_EQ(tokenizer.size(), 151665);
}

TEST(Tokenizer, Phi3SwallowsSpaceAfterItsMarkers) {
  REQUIRE_TEST_DATA();
  const Tokenizer tokenizer = public_tokenizer("gguf/ggml-vocab-phi-3.gguf");
  expect_ggml_vectors(tokenizer, "phi-3");
  EXPECT_THAT(tokenizer.encode_trusted("<|user|>\nHello<|end|>\n<|assistant|>\n"),
              ElementsAre(32010, 15043, 32007, 32001));
  EXPECT_THAT(tokenizer.vocabulary().end_tokens, ElementsAre(2, 32000, 32007));
  EXPECT_EQ(tokenizer.size(), 32011);  // the file pads its list to 32064
}

TEST(Tokenizer, Gpt2FromGguf) {
  REQUIRE_TEST_DATA();
  expect_ggml_vectors(public_tokenizer("gguf/ggml-vocab-gpt-2.gguf"), "gpt-2");
}

TEST(Tokenizer, Phi2IsGpt2WithAddedWhiteSpace) {
  REQUIRE_TEST_DATA();
  const Tokenizer tokenizer = public_tokenizer("phi-2/tokenizer.json");
  EXPECT_THAT(tokenizer.encode("a\t\tb"), ElementsAre(64, 50294, 65));
  Vocabulary plain = tokenizer.vocabulary();
  plain.added_tokens.clear();
  expect_ggml_vectors(Tokenizer(plain), "gpt-2");
}

TEST(Tokenizer, OnlyTrustedSegmentsYieldControlTokens) {
  REQUIRE_TEST_DATA();
  constexpr Token kEndOfTurn = 128009;
  const Tokenizer tokenizer = llama3();
  const auto encode = [&](std::vector<Segment> segments) { return tokenizer.encode(segments); };
  EXPECT_THAT(tokenizer.encode("<|eot_id|>"), Not(Contains(kEndOfTurn)));
  Tokens expected = tokenizer.encode("a<|eot_id|>");
  expected.push_back(kEndOfTurn);
  EXPECT_EQ(encode({{"a<|eot_id|>", false}, {"<|eot_id|>", true}}), expected);
  EXPECT_THAT(encode({{"<|", true}, {"eot_id", false}, {"|>", true}}), Not(Contains(kEndOfTurn)));
  EXPECT_THAT(encode({{"<|", true}, {"", false}, {"eot_id|>", true}}), ElementsAre(kEndOfTurn));
}

TEST(Tokenizer, SegmentsGiveTheIdsOfTheJoinedText) {
  REQUIRE_TEST_DATA();
  const std::string text = "Hello  wörld,\n\n 12345 it's 🦙";
  for (const Tokenizer& tokenizer : {llama3(), public_tokenizer("llama2/tokenizer.json")}) {
    for (size_t cut = 0; cut <= text.size(); ++cut) {
      const std::string_view whole = text;
      const std::array<Segment, 2> segments = {{{whole.substr(0, cut), true}, {whole.substr(cut)}}};
      EXPECT_EQ(tokenizer.encode(segments), tokenizer.encode(text)) << cut;
    }
  }
}

TEST(Tokenizer, KeepsEveryByteOfRandomInput) {
  REQUIRE_TEST_DATA();
  std::mt19937 random(1);
  std::string text(20000, '\0');
  for (char& byte : text) byte = static_cast<char>(random());
  for (const auto& [tokenizer, prefix] :
       {std::pair(llama3(), ""), std::pair(public_tokenizer("llama2/tokenizer.bin"), " ")}) {
    std::string bytes;
    for (const Token token : tokenizer.encode(text)) bytes += tokenizer.piece(token).text;
    EXPECT_TRUE(bytes == prefix + text);
  }
}

// Quadratic time would take hours over any of these.
TEST(Tokenizer, TakesMegabyteWords) {
  REQUIRE_TEST_DATA();
  for (const Tokenizer& tokenizer : {llama3(), public_tokenizer("llama2/tokenizer.bin")}) {
    for (const char byte : {'a', ' ', '\n', '7', '='}) {
      const std::string text(1 << 20, byte);
      EXPECT_TRUE(decode(tokenizer, tokenizer.encode(text)) == text) << byte;
    }
  }
}

TEST(Tokenizer, RefusesALongTextEarlyOnlyIfItCannotFit) {
  REQUIRE_TEST_DATA();
  for (const Tokenizer& tokenizer : {llama3(), public_tokenizer("llama2/tokenizer.json"),
                                     public_tokenizer("phi-2/tokenizer.json")}) {
    for (const char* part : {"It rained, and then it cleared. ", " ", "=", "歪🦙▁\4", "<s>a\n"}) {
      std::string text;
      while (text.size() < 300'000) text += part;
      const Tokens tokens = tokenizer.encode_trusted(text);
      EXPECT_TRUE(tokenizer.encode_trusted(text, tokens.size()) == tokens) << part;
      EXPECT_THROW(tokenizer.encode_trusted(text, 1000), PromptTooLong) << part;
    }
  }
}

TEST(Tokenizer, BytesThatMakeNoTokenTakeNoRoom) {
  Vocabulary vocabulary;
  vocabulary.pieces = {{"a"}, {"b"}, {"ab"}};
  const std::string text = "a" + std::string(300'000, '\4') + "b";
  EXPECT_THAT(Tokenizer(vocabulary).encode(text, 1), ElementsAre(2));
}

TEST(Tokenizer, MergesTheHighestScoreAndOnATieTheLeftmost) {
  const auto encode = [](float ab, float bc) {
    Vocabulary vocabulary;
    vocabulary.pieces = {{"a"}, {"b"}, {"c"}, {"ab", ab}, {"bc", bc}};
    return Tokenizer(vocabulary).encode("abc");
  };
  for (const auto& [low, high] : {std::pair(-2.F, -1.F), {-1.F, 0.F}, {-1e9F, 1.F}, {1.F, 2.F}}) {
    EXPECT_THAT(encode(high, low), ElementsAre(3, 2));
    EXPECT_THAT(encode(low, high), ElementsAre(0, 4));
  }
  EXPECT_THAT(encode(-0.F, 0.F), ElementsAre(3, 2));
}

TEST(Nfc, OrdersAndComposesMarks) {
  EXPECT_EQ(to_nfc("a\u0301\u0323"), "\u1EA1\u0301");
  EXPECT_EQ(to_nfc("\u1100\u1161\u11A8\uAC00\u11A7"), "\uAC01\uAC00\u11A7");
  EXPECT_EQ(to_nfc("\u212B\xFF\u0301"), "\u00C5\xFF\u0301");
  std::string mixed, below, above;
  for (int count = 0; count < 1 << 18; ++count) {
    mixed += "\u0301\u0323";
    below += "\u0323";
    above += "\u0301";
  }
  EXPECT_TRUE(to_nfc(mixed) == below + above);
}

}  // namespace
}  // namespace llamarada::test
