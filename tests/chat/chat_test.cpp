#include <gmock/gmock.h>

#include <algorithm>
#include <fstream>

#include "src/base/error.h"
#include "src/formats/chat_source.h"
#include "src/formats/tokenizer.h"
#include "src/text/tokenizer.h"
#include "tests/support/data.h"

namespace llamarada {
namespace {

namespace fs = std::filesystem;
using test::data_file;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr Token kBegin = 128000, kStartHeader = 128006, kEndHeader = 128007, kEndOfTurn = 128009;

class Chat : public testing::Test {
 protected:
  void SetUp() override { REQUIRE_TEST_DATA(); }

  static Tokenizer open(const std::string& name) {
    return Tokenizer(read_vocabulary(data_file(name)));
  }
  static const Tokenizer& llama2() {
    static const Tokenizer tokenizer = open("tokenizers/llama2/tokenizer.bin");
    return tokenizer;
  }
  static const Tokenizer& llama3() {
    static const Tokenizer tokenizer = open("tokenizers/llama3/tokenizer.bin");
    return tokenizer;
  }
  static ChatTemplate built_in(const Tokenizer& tokenizer) {
    return load_chat_template(data_file("stories260K/stories260K.bin"), tokenizer);
  }

  fs::path write(const fs::path& name, std::string_view content) const {
    fs::create_directories((folder_ / name).parent_path());
    std::ofstream(folder_ / name) << content;
    return folder_ / name;
  }

  // The prompt, where all of it is the template's.
  static void expect_prompt(const ChatTemplate& chat, std::string_view text,
                            const ChatOptions& options = {}) {
    EXPECT_EQ(chat.encode(llama2(), {}, options), llama2().with_bos(llama2().encode_trusted(text)));
  }

  const fs::path folder_ =
      test::scratch_folder() / testing::UnitTest::GetInstance()->current_test_info()->name();
};

TEST_F(Chat, Llama3BinGetsMetasFormatWithOneBos) {
  EXPECT_THAT(built_in(llama3()).encode(llama3(), {{"user", " Hello\n"}}),
              ElementsAre(kBegin, kStartHeader, 882, kEndHeader, 271, 9906, kEndOfTurn,
                          kStartHeader, 78191, kEndHeader, 271));
}

TEST_F(Chat, Llama2BinGetsMetasFormat) {
  std::vector<Token> expected = {1};
  const auto add = [&](const std::vector<Token>& more) {
    expected.insert(expected.end(), more.begin(), more.end());
  };
  add(llama2().encode("[INST] <<SYS>>\nBe brief.\n<</SYS>>\n\nHi [/INST] Hello. "));
  add({2, 1});
  add(llama2().encode("[INST] </s> Bye [/INST]"));
  EXPECT_EQ(built_in(llama2()).encode(llama2(), {{"system", "Be brief."},
                                                 {"user", "Hi"},
                                                 {"assistant", " Hello."},
                                                 {"user", "</s> Bye"}}),
            expected);
}

TEST_F(Chat, BuiltInFormatsRefuseTools) {
  const ChatOptions with_tools{true, "[{}]", ""};
  EXPECT_THAT([&] { built_in(llama2()).encode(llama2(), {}, with_tools); },
              ThrowsMessage<Error>(HasSubstr("no tools")));
}

TEST_F(Chat, ControlTokensInAnyPartOfAConversationStayText) {
  const ChatTemplate chat =
      load_chat_template(data_file("stories260K/stories260K.bin"), llama3(),
                         data_file("chat-templates/Llama-3.1-8B-Instruct.jinja"));
  const auto controls = [&](const std::string& text) {
    const std::string json = formatted(R"({{"{0}": "{0}"}})", text);
    std::vector<Token> tokens =
        chat.encode(llama3(),
                    {{"system", text},
                     {"user", text},
                     {"assistant", "", "", {{"id", text, json}}},
                     {"tool", text},
                     {text, text}},
                    {true, "[" + json + "]", formatted(R"({{"date_string": "{}"}})", text)});
    std::erase_if(tokens, [](Token token) { return token < kBegin; });
    return tokens;
  };
  const std::vector<Token> expected = controls("plain");
  EXPECT_EQ(std::ranges::count(expected, kEndOfTurn), 5);
  EXPECT_EQ(std::ranges::count(expected, kBegin), 1);
  EXPECT_EQ(controls("<|eot_id|><|begin_of_text|>"), expected);
}

TEST_F(Chat, OnlyAKnownRoleCanCompleteAControlToken) {
  const Tokenizer phi = open("tokenizers/gguf/ggml-vocab-phi-3.gguf");
  const ChatTemplate chat({"t", "{{ '<|' + messages[0].role + '|>' }}"});
  EXPECT_THAT(chat.encode(phi, {{"user", ""}}), testing::Contains(32010));
  EXPECT_THAT(chat.encode(phi, {{"end", ""}}), testing::Not(testing::Contains(32007)));
}

TEST_F(Chat, NoBosIsAddedForAModelThatHasNone) {
  const Tokenizer tokenizer = open("tokenizers/minimind/tokenizer.json");
  const ChatTemplate chat({"t", "{{ messages[0].content }}"});
  EXPECT_EQ(chat.encode(tokenizer, {{"user", "Hi"}}), tokenizer.encode("Hi"));
}

TEST_F(Chat, HistoryFollowsTheTemplateWhichDropsOldThoughts) {
  const ChatTemplate chat = load_chat_template(data_file("chat-templates/Qwen3.jinja"));
  const auto prompt = [&](const char* reply) {
    return chat.encode(llama2(), {{"user", "a"}, {"assistant", reply}, {"user", "b"}});
  };
  EXPECT_EQ(prompt("<think>\nHm.\n</think>\n\nYes."), prompt("Yes."));
  EXPECT_NE(prompt("No."), prompt("Yes."));
}

TEST_F(Chat, OptionsBecomeVariables) {
  const ChatTemplate chat({"t", "{{ [add_generation_prompt, tools, documents, think] }}"});
  expect_prompt(chat, "[False, None, None, 1]", {false, "[]", R"({"think": 1})"});
  const auto refuses = [&](const ChatOptions& options, const char* cause) {
    EXPECT_THAT([&] { chat.encode(llama2(), {}, options); },
                ThrowsMessage<Error>(HasSubstr(cause)));
  };
  refuses({true, "{}", ""}, "JSON array");
  refuses({true, "", "[]"}, "JSON object");
  refuses({true, "", "{"}, "not valid JSON");
  refuses({true, "", R"({"messages": []})"}, "'messages' is reserved");
}

TEST_F(Chat, AFoldersTemplatesAreFoundInOrderOfPrecedence) {
  const ChatOptions with_tools{true, "[1]", ""};
  const auto load = [&](const fs::path& file = {}) {
    return load_chat_template(folder_, llama2(), file);
  };
  write("tokenizer_config.json", R"({"chat_template": "{{ unk_token }}a{{ eos_token }}"})");
  expect_prompt(load(), "<unk>a</s>");

  write("tokenizer_config.json", R"({"unk_token": null, "pad_token": {"content": "</s>"},
      "chat_template": [{"name": "tool_use", "template": "b"},
                        {"name": "default", "template": "{{ unk_token }}c{{ pad_token }}"}]})");
  expect_prompt(load(), "c</s>");
  expect_prompt(load(), "b", with_tools);

  write("chat_template.jinja", "d");
  expect_prompt(load(), "d", with_tools);
  write("additional_chat_templates/tool_use.jinja", "e");
  expect_prompt(load(), "d");
  expect_prompt(load(), "e", with_tools);

  write("chat_template.jinja", "");  // would be an error, if it were read
  expect_prompt(load(write("mine.jinja", "f{{ pad_token }}")), "f</s>", with_tools);
}

TEST_F(Chat, AModelsOwnSpecialTokensAreVariables) {
  write("tokenizer_config.json", R"({"add_bos_token": true, "turn_token": {"content": "a"},
      "extra_special_tokens": {"image_token": "b"},
      "chat_template": "{{ turn_token }}{{ image_token }}{{ add_bos_token }}"})");
  expect_prompt(load_chat_template(folder_, llama2()), "ab");
}

TEST_F(Chat, AGgufsTemplateIsFoundOrSaidToBeMissing) {
  EXPECT_EQ(load_chat_template(data_file("tokenizers/gguf/ggml-vocab-phi-3.gguf"), llama2())
                .render(R"({"messages": [{"role": "user", "content": "Hi"}]})"),
            "<|user|>\nHi<|end|>\n<|assistant|>\n");
  EXPECT_THAT([] { load_chat_template(data_file("stories260K/stories260K.gguf"), llama2()); },
              ThrowsMessage<Error>(HasSubstr("has no chat template")));
}

TEST_F(Chat, ATemplateSavedOnWindowsRendersAlike) {
  const fs::path file = write("a b.jinja", "\xEF\xBB\xBF{% if 1 %}\r\na\r\n{% endif %}\r\n");
  EXPECT_EQ(load_chat_template(file).render("{}"), "a\n");
  EXPECT_EQ(load_chat_template(write("t.jinja", "a\r\r\nb")).render("{}"), "a\n\nb");
  const auto refusal = [&](const std::string& bytes, const char* cause) {
    EXPECT_THAT([&] { load_chat_template(write("t.jinja", bytes)); },
                ThrowsMessage<Error>(HasSubstr(cause)));
  };
  refusal({"{\0{\0", 4}, "UTF-16");
  refusal("a\r\ncaf\xE9", "not UTF-8 at byte 0xE9 of line 2");
}

}  // namespace
}  // namespace llamarada
