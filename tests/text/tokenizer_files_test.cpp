#include <array>

#include "tests/text/tokenizers.h"

namespace llamarada::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

constexpr const char* kSmallJson = R"({
  "added_tokens": [{"id": 6, "content": "<s>", "special": true},
                   {"id": 7, "content": "<m>", "lstrip": true, "rstrip": true},
                   {"id": 8, "content": "<｜User｜>", "special": false, "normalized": true}],
  "normalizer": null,
  "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
    {"type": "Split", "pattern": {"Regex": " ?\\S+"}, "behavior": "Isolated"},
    {"type": "ByteLevel", "use_regex": false}]},
  "post_processor": {"type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
    "special_tokens": {"<s>": {"ids": [6]}}},
  "model": {"type": "BPE", "dropout": null,
    "vocab": {"a": 0, "b": 1, "Ġ": 2, "ab": 3, "Ġab": 4, "ba": 5},
    "merges": ["a b", "Ġ ab"]}
})";

Tokenizer load(std::string_view content) {
  return Tokenizer(read_vocabulary(write_scratch("plain/any name", content)));
}

std::string load_error(std::string_view content) {
  try {
    load(content);
  } catch (const Error& error) {
    EXPECT_THAT(error.what(), AllOf(HasSubstr("; "), Not(HasSubstr("\n"))));
    return error.what();
  }
  return "it loaded";
}

TEST(TokenizerJson, TakesMergesAsStringsOrPairs) {
  const std::string paired = replaced(kSmallJson, R"("a b", "Ġ ab")", R"(["a", "b"], ["Ġ", "ab"])");
  EXPECT_THAT(load(kSmallJson).encode("ab ab ba"), ElementsAre(3, 4, 2, 1, 0));
  EXPECT_THAT(load(paired).encode("ab ab ba"), ElementsAre(3, 4, 2, 1, 0));
}

TEST(TokenizerJson, IgnoreMergesTakesWholeWords) {
  EXPECT_THAT(
      load(replaced(kSmallJson, R"("dropout": null)", R"("ignore_merges": true)")).encode("ba ba"),
      ElementsAre(5, 2, 1, 0));
}

TEST(TokenizerJson, AddedTokensSwallowWhiteSpace) {
  EXPECT_THAT(load(kSmallJson).encode("a \u3000<m>\n b"), ElementsAre(0, 7, 1));
}

TEST(TokenizerJson, UnflaggedTurnMarkersAreControlTokens) {
  const Tokenizer tokenizer = load(kSmallJson);
  EXPECT_THAT(tokenizer.encode("<｜User｜>"), Not(testing::Contains(8)));
  EXPECT_THAT(tokenizer.encode_trusted("<｜User｜>"), ElementsAre(8));
}

TEST(TokenizerJson, GemmasClosingTagIsTextAndPhisIsAnEnd) {
  const Tokenizer gemma = load(replaced(kSmallJson, "<m>", "</s>"));
  EXPECT_EQ(decode(gemma, gemma.encode("a</s>")), "a</s>");
  EXPECT_THAT(gemma.vocabulary().end_tokens, ElementsAre());

  REQUIRE_TEST_DATA();
  const Tokenizer phi = public_tokenizer("gguf/ggml-vocab-phi-3.gguf");
  EXPECT_THAT(phi.vocabulary().end_tokens, testing::Contains(2));
}

TEST(TokenizerJson, NoMergeMakesAControlToken) {
  const Tokenizer tokenizer = load(replaced(kSmallJson, R"("id": 6, "content": "<s>")",
                                            R"("id": 6, "content": "<s>", "special": true},
                                               {"id": 3, "content": "ab")"));
  EXPECT_THAT(tokenizer.encode("ab"), ElementsAre(0, 1));
  EXPECT_THAT(tokenizer.encode_trusted("ab"), ElementsAre(3));
}

TEST(TokenizerJson, LeavesOutCharactersWithNoTokenButRefusesStrayBytes) {
  const Tokenizer tokenizer = load(kSmallJson);
  EXPECT_THAT(tokenizer.encode("a\004b"), ElementsAre(3));
  EXPECT_THROW(tokenizer.encode("a\361b"), Error);
}

TEST(TokenizerJson, TakesAsManyAddedTokensAsGemmaHas) {
  std::string added = R"("added_tokens": [)";
  for (int id = 9; id < 7000; ++id) added += formatted(R"({{"id": {0}, "content": "<{0}>"}},)", id);
  EXPECT_THAT(load(replaced(kSmallJson, R"("added_tokens": [)", added)).encode("<6999>a"),
              ElementsAre(6999, 0));
}

TEST(TokenizerModel, TakesTheAddedTokensBesideIt) {
  REQUIRE_TEST_DATA();
  write_scratch("tuned/added_tokens.json", R"({"<|im_end|>": 32000, "<pad>": 32001})");
  const Tokenizer tokenizer(read_vocabulary(
      write_scratch("tuned/tokenizer.model", tokenizer_data("llama2/tokenizer.model"))
          .parent_path()));
  EXPECT_THAT(tokenizer.encode_trusted("<pad><|im_end|>"), ElementsAre(32001, 32000));
  EXPECT_THAT(tokenizer.vocabulary().end_tokens, ElementsAre(2, 32000));
}

TEST(TokenizerJson, AnAddedTokenIsControlIfTheSettingsCallItSpecial) {
  const auto folder = write_scratch("listed/tokenizer.json", kSmallJson).parent_path();
  write_scratch("listed/added_tokens.json", R"({"[INST]": 9, "[PAD]": 10, "[word]": 11})");
  write_scratch("listed/special_tokens_map.json",
                R"({"additional_special_tokens": ["[INST]"], "pad_token": "[PAD]"})");
  const Tokenizer tokenizer(read_vocabulary(folder));
  EXPECT_THAT(tokenizer.encode("[INST][PAD][word]"), ElementsAre(11));
  EXPECT_THAT(tokenizer.encode_trusted("[INST][PAD][word]"), ElementsAre(9, 10, 11));
}

TEST(TokenizerJson, SettingsOverrideThePostProcessor) {
  const auto folder = write_scratch("a földer/tokenizer.json", kSmallJson).parent_path();
  EXPECT_THAT(Tokenizer(read_vocabulary(folder)).with_bos({0}), ElementsAre(6, 0));
  write_scratch("a földer/tokenizer_config.json", R"({
    "add_bos_token": false, "eos_token": {"content": "<e>"},
    "added_tokens_decoder": {"7": {"content": "<m>"}, "10": {"content": "<e>"}}})");
  const Tokenizer tokenizer(read_vocabulary(folder));
  EXPECT_THAT(tokenizer.with_bos(tokenizer.encode_trusted("<m> <e>")), ElementsAre(7, 2, 10));
  EXPECT_THAT(tokenizer.vocabulary().end_tokens, ElementsAre(10));

  write_scratch("a földer/tokenizer_config.json", "{");
  EXPECT_THAT([&] { read_vocabulary(folder); },
              testing::ThrowsMessage<Error>(HasSubstr("tokenizer_config.json")));
}

TEST(TokenizerJson, SpecialTokensMapCountsUntilTheConfigListsAddedTokens) {
  const auto folder = write_scratch("mapped/tokenizer.json", kSmallJson).parent_path();
  write_scratch("mapped/special_tokens_map.json", R"({"eos_token": {"content": "<m>"}})");
  write_scratch("mapped/tokenizer_config.json", R"({"eos_token": "ba"})");
  EXPECT_EQ(read_vocabulary(folder).eos, 7);
  write_scratch("mapped/tokenizer_config.json",
                R"({"eos_token": "ba", "added_tokens_decoder": {}})");
  EXPECT_EQ(read_vocabulary(folder).eos, 5);
}

TEST(TokenizerJson, ARepeatedMergeTakesItsLastRank) {
  const auto with = [](const char* merges) {
    return load(replaced(kSmallJson, R"("Ġ ab")", merges)).encode("aba");
  };
  EXPECT_THAT(with(R"("b a")"), ElementsAre(3, 0));
  EXPECT_THAT(with(R"("b a", "a b")"), ElementsAre(0, 5));
}

TEST(TokenizerJson, LoadsAsWindowsSavesIt) {
  std::string saved = "\xEF\xBB\xBF\r\n";
  for (const char byte : std::string_view(kSmallJson)) saved.append(byte == '\n', '\r') += byte;
  EXPECT_THAT(load(saved).encode("ab ab"), ElementsAre(3, 4));
}

TEST(TokenizerJson, NamesWhatItCannotUse) {
  const std::vector<std::array<const char*, 3>> edits = {
      {R"("BPE")", R"("WordPiece")", "WordPiece"},
      {R"("type": "BPE")", R"("vocab": [["a", -1.5]], "type": "Unigram")", "Unigram"},
      {R"("dropout": null)", R"("dropout": 0.1)", "dropout"},
      {R"("dropout": null)", R"("end_of_word_suffix": "</w>")", "end_of_word_suffix"},
      {R"("normalizer": null)", R"("normalizer": {"type": "NFKC"})", "NFKC"},
      {R"("ByteLevel")", R"("Whitespace")", "Whitespace"},
      {R"("Isolated")", R"("Contiguous")", "Contiguous"},
      {R"("TemplateProcessing")", R"("BertProcessing")", "BertProcessing"},
      {R"("lstrip")", R"("single_word")", "single_word"},
      {R"( ?\\S+)", "a{1,3}+", "}+"},
      {R"( ?\\S+)", "(*NO_JIT)a", "(*"},
      {R"( ?\\S+)", "(", "pattern is not valid"},
      {R"("use_regex": false)", R"("use_regex": 0)", "use_regex"},
      {R"("ba": 5)", R"("ba": 4)", "two tokens have id 4"},
      {R"("ba": 5)", R"("ba": -5)", "wrong type"},
      {R"("ba": 5)", R"("ba": 4000000000)", "token id 4000000000"},
      {R"("ids": [6])", R"("ids": [60])", "names token 60"},
      {R"("a b")", R"("b b")", "merge 0 makes no token"},
      {R"("a b")", R"("a Ж")", "not spelled in bytes"},
      {R"("a b")", R"("ab")", "not two pieces"},
      {R"("a b")", R"(["a", "b", "a", "b"])", "not two pieces"},
      {R"("model")", R"("other")", "not a tokenizer.json"},
  };
  for (const auto& [from, to, cause] : edits) {
    EXPECT_THAT(load_error(replaced(kSmallJson, from, to)), HasSubstr(cause));
  }
  EXPECT_THAT(load_error(R"({"a": )" + std::string(100000, '[')), HasSubstr("JSON"));
}

TEST(TokenizerFiles, NamesWhatIsNoTokenizer) {
  EXPECT_THAT(load_error(""), AllOf(HasSubstr("any name"), HasSubstr("empty")));
  EXPECT_THAT(load_error("version https://git-lfs.github.com/spec/v1\n"), HasSubstr("Git LFS"));
  EXPECT_THAT(load_error("IQ== 0\nIg== 1\n"), HasSubstr("tiktoken"));
  EXPECT_THAT(load_error("\xFF\xFE{"), HasSubstr("UTF-16"));
  EXPECT_THAT(load_error("Hello"), HasSubstr("no tokenizer"));
  EXPECT_THAT([] { read_vocabulary(write_scratch("old/vocab.json", "{}").parent_path()); },
              testing::ThrowsMessage<Error>(HasSubstr("vocab.json with merges.txt")));
  EXPECT_THROW(read_vocabulary(scratch_folder() / "absent"), Error);
}

TEST(TokenizerFiles, RefusesFilesCutShort) {
  REQUIRE_TEST_DATA();
  for (const char* name : {"llama2/tokenizer.bin", "llama3/tokenizer.bin", "llama2/tokenizer.model",
                           "minimind/tokenizer.json"}) {
    const std::string file = tokenizer_data(name);
    for (const size_t size : {size_t{5}, size_t{1001}, file.size() - 3}) {
      EXPECT_THAT(load_error(file.substr(0, size)), HasSubstr("damaged")) << name << " " << size;
    }
  }
}

}  // namespace
}  // namespace llamarada::test
