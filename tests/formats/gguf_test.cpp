#include <cmath>

#include "src/base/error.h"
#include "src/formats/gguf_file.h"
#include "src/formats/tokenizer.h"
#include "tests/formats/model_files.h"
#include "tests/support/data.h"
#include "tests/support/random.h"

namespace llamarada::test {
namespace {
namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;

fs::path saved(std::string_view bytes) { return write_file(new_folder() / "model.gguf", bytes); }

template <class Value>
std::string refusal_with(const std::string& key, Value value) {
  GgufPlan plan;
  plan.set(key, value);
  return refusal(plan.write());
}

std::string refusal_with_tensor(const std::string& name, const TensorPlan& tensor) {
  GgufPlan plan;
  plan.tensors[name] = tensor;
  return refusal(plan.write());
}

GgufPlan gemma(const Sizes& sizes) {
  GgufPlan plan(sizes, "gemma3");
  plan.set("gemma3.attention.sliding_window", 16);
  for (const char* name : {"attn_q_norm", "attn_k_norm"})
    plan.add_norms(sizes, name, sizes.head_dim);
  for (const char* name : {"post_attention_norm", "post_ffw_norm"})
    plan.add_norms(sizes, name, sizes.dim);
  return plan;
}

TEST(GgufFile, ReadsEveryTypeOfValue) {
  GgufPlan plan;
  plan.values = {{"0", bytes_of(0, uint8_t{200})},       {"1", bytes_of(1, int8_t{-2})},
                 {"2", bytes_of(2, uint16_t{60000})},    {"3", bytes_of(3, int16_t{-3})},
                 {"4", bytes_of(4, UINT32_MAX)},         {"5", bytes_of(5, -5)},
                 {"6", bytes_of(10, uint64_t{1} << 40)}, {"7", bytes_of(11, int64_t{-7})},
                 {"double", bytes_of(12, 0.1)},          {"flag", bytes_of(7, true)},
                 {"huge", bytes_of(10, UINT64_MAX)}};
  plan.set("float", 0.25);
  plan.set_texts("texts", {"", std::string_view("a\0b", 3)});
  const GgufFile file(plan.write());

  std::vector<int64_t> integers;
  for (const char* key : {"0", "1", "2", "3", "4", "5", "6", "7"})
    integers.push_back(*file.integer(key));
  EXPECT_THAT(integers, ElementsAre(200, -2, 60000, -3, UINT32_MAX, -5, int64_t{1} << 40, -7));
  EXPECT_EQ(file.number("double"), 0.1);
  EXPECT_EQ(file.number("float"), 0.25);
  EXPECT_EQ(file.number("5"), -5);
  EXPECT_EQ(file.flag("flag"), true);
  EXPECT_THAT(file.texts("texts"), ElementsAre("", std::string_view("a\0b", 3)));
  EXPECT_FALSE(file.text("absent"));
  EXPECT_THROW(file.integer("huge"), Error);
  EXPECT_THROW(file.integer("float"), Error);
  EXPECT_THROW(file.text("texts"), Error);
  EXPECT_THROW(file.numbers("texts"), Error);
}

TEST(Gguf, ModelWithNoVocabularyLoads) {
  const Checkpoint checkpoint = load_checkpoint(GgufPlan().write());
  EXPECT_EQ(checkpoint.tokenizer, "");
  EXPECT_EQ(checkpoint.model.config.vocab_size, 40);
  EXPECT_FALSE(checkpoint.model.weights.own_head);
  EXPECT_TRUE(checkpoint.notes.empty());
}

TEST(Gguf, VocabularyWithNoModelIsRefused) {
  REQUIRE_TEST_DATA();
  EXPECT_THAT(refusal(data_file("tokenizers/gguf/ggml-vocab-phi-3.gguf")), HasSubstr("token_embd"));
}

TEST(Gguf, CutShortAnywhereIsRefused) {
  const std::string whole = GgufPlan({.n_layers = 1}).bytes();
  const fs::path path = saved(whole.substr(0, whole.size() - 100));
  EXPECT_THAT(refusal(path),
              Mentions(std::to_string(whole.size() - 100), std::to_string(whole.size())));
  for (size_t size = 1200; size > 0; --size) {
    fs::resize_file(path, size);
    ASSERT_THAT(refusal(path), HasSubstr("cut short")) << size;
  }
}

TEST(Gguf, ImpossibleHeaderIsRefused) {
  const uint64_t none = 0, one = 1, vast = UINT64_MAX / 4 + 2;
  const auto with = [](const std::string& header) { return refusal(saved("GGUF" + header)); };
  EXPECT_THAT(with(bytes_of(1, none, none)), HasSubstr("version 1"));
  EXPECT_THAT(with(bytes_of(3 << 24, none, none)), HasSubstr("big-endian"));
  EXPECT_THAT(with(bytes_of(3, vast, none)), HasSubstr("limit"));
  EXPECT_THAT(with(bytes_of(3, none, one, vast)), HasSubstr("runs past"));
  EXPECT_THAT(with(bytes_of(3, none, one, one, 'k', 9, 5, vast, 0)), HasSubstr("runs past"));
  EXPECT_THAT(with(bytes_of(3, none, one, one, 'k', 9, 13, one)), HasSubstr("type 13"));
  std::string nested = bytes_of(3, none, one, one, 'k', 9);
  for (int level = 0; level < 99; ++level) nested += bytes_of(9, one);
  EXPECT_THAT(with(nested), HasSubstr("64 levels"));
  EXPECT_THAT(refusal_with("general.alignment", 4), HasSubstr("multiple of 8"));
  EXPECT_THAT(refusal_with("llama.rope.dimension_count", 7), Mentions("RoPE width", "even"));
  EXPECT_THAT(with(bytes_of(3, one, none, one, 't', 5)), HasSubstr("5 dimensions"));
  EXPECT_THAT(refusal_with("general.alignment", 0), HasSubstr("general.alignment"));
  EXPECT_THAT(refusal_with("llama.attention.head_count", 0), Mentions("heads", "is 0"));
  EXPECT_THAT(refusal_with("llama.block_count", "two"), Mentions("block_count", "integer"));
  EXPECT_THAT(refusal_with("llama.rope.dimension_count", 18), Mentions("RoPE width", "1 to 16"));
  EXPECT_THAT(refusal_with("llama.rope.freq_base", double{NAN}), HasSubstr("theta"));
}

TEST(Gguf, UnknownThingsAreRefusedByName) {
  EXPECT_THAT(refusal_with("general.architecture", "mamba"), Mentions("mamba", "qwen3"));
  EXPECT_THAT(refusal_with("general.architecture", "two\nlines"), HasSubstr("two\\nlines"));
  EXPECT_THAT(refusal_with("llama.expert_count", 8), HasSubstr("expert_count"));
  EXPECT_THAT(refusal_with("llama.final_logit_softcapping", 30.0), HasSubstr("softcapping"));
  EXPECT_THAT(refusal_with("llama.attention.causal", 0), HasSubstr("causal"));
  EXPECT_THAT(refusal_with("llama.attention.value_length", 8), HasSubstr("value_length"));
  EXPECT_THAT(refusal_with("llama.rope.scaling.type", "dynamic"), HasSubstr("dynamic"));
  EXPECT_THAT(refusal_with("llama.tensor_data_layout", "other"), Mentions("layout", "other"));
  EXPECT_EQ(refusal_with("llama.tensor_data_layout", "Meta AI original pth"), "loaded");
  EXPECT_EQ(refusal_with("llama.expert_used_count", 0), "loaded");

  EXPECT_THAT(refusal_with_tensor("blk.0.attn_q.bias", {{64}}), HasSubstr("blk.0.attn_q.bias"));
  EXPECT_THAT(refusal_with_tensor("output.weight", {.shape = {40, 64}, .type = 21}),
              Mentions("output.weight", "IQ3_S"));
  EXPECT_THAT(refusal_with_tensor("output.weight", {.shape = {40, 64}, .type = 999}),
              HasSubstr("number 999"));
}

TEST(Gguf, QuantizationVersionMattersOnlyToQuantisedTensors) {
  GgufPlan plan;
  plan.set("general.quantization_version", 3);
  EXPECT_EQ(refusal(plan.write()), "loaded");
  plan.tensors["token_embd.weight"].type = 8;
  EXPECT_THAT(refusal(plan.write()), HasSubstr("quantization version 3"));
  plan.set("general.quantization_version", 2);
  EXPECT_EQ(refusal(plan.write()), "loaded");
}

TEST(Gguf, MisshapenOrMisplacedTensorIsRefused) {
  const auto with = [](const TensorPlan& head) {
    return refusal_with_tensor("output.weight", head);
  };
  EXPECT_THAT(with({{64, 40}}), Mentions("[64, 40]", "[40, 64]"));
  EXPECT_THAT(with({{2, 20, 64}}), HasSubstr("not a vector or a matrix"));
  EXPECT_THAT(with({{uint64_t{1} << 58, 64}}), HasSubstr("not a vector or a matrix"));
  EXPECT_THAT(with({.shape = {40, 64}, .type = 12}), Mentions("Q4_K", "256"));
  EXPECT_THAT(with({.shape = {40, 64}, .moved_by = 4}), HasSubstr("multiple of 32"));
  EXPECT_THAT(with({.shape = {40, 64}, .moved_by = -32}), HasSubstr("overlaps"));
  EXPECT_THAT(with({.shape = {40, 64}, .moved_by = -(1 << 20)}), HasSubstr("cut short"));
  EXPECT_THAT(refusal_with("llama.block_count", 3), Mentions("blk.2.", "missing"));
  EXPECT_THAT(refusal_with("llama.block_count", 1), Mentions("blk.1.", "no part"));
}

TEST(Gguf, SplitFileNeedsEachPartUnderItsName) {
  GgufPlan first, second;
  second.values.clear();
  second.tensors = {{"output.weight", {{40, 64}}}};
  for (GgufPlan* part : {&first, &second}) {
    part->set("split.count", 2);
    part->set("split.no", part == &first ? 0 : 1);
  }
  EXPECT_THAT(refusal(first.write()), HasSubstr("ends in -00001-of-00002.gguf"));
  const fs::path first_path = write_file(new_folder() / "m-00001-of-00002.gguf", first.bytes());
  const fs::path second_path = first_path.parent_path() / "m-00002-of-00002.gguf";
  EXPECT_THAT(refusal(first_path), Mentions(second_path.string(), "missing"));
  write_file(second_path, first.bytes());
  EXPECT_THAT(refusal(first_path), HasSubstr("not part 2 of 2"));

  const Checkpoint checkpoint = load_checkpoint(write_file(second_path, second.bytes()));
  EXPECT_EQ(checkpoint.path, first_path);
  EXPECT_TRUE(checkpoint.model.weights.own_head);
}

TEST(Gguf, EndTokensAndSamplingDefaults) {
  GgufPlan plan;
  plan.set("tokenizer.ggml.model", "gpt2");
  plan.set_texts("tokenizer.ggml.tokens",
                 {"a", "<|end_of_text|>", "</s>", "<|eom_id|>", "[x]", "[y]", "<eos>"});
  plan.set_integers("tokenizer.ggml.token_type", {1, 3, 1, 3, 3, 3, 4});
  plan.set("tokenizer.ggml.eos_token_id", 5);
  plan.set("tokenizer.ggml.eot_token_id", 4);
  plan.set("tokenizer.ggml.eom_token_id", -1);
  plan.set("general.sampling.temp", 0.5);
  plan.set("general.sampling.top_k", 20);
  plan.set("general.sampling.mirostat", 2);
  plan.set("general.sampling.xtc_probability", 0.0);
  plan.set("tokenizer.ggml.pre", "gpt-2");
  plan.set_texts("tokenizer.ggml.merges", {});
  const Checkpoint checkpoint = load_checkpoint(plan.write());
  EXPECT_THAT(checkpoint.end_tokens, ElementsAre(4, 5));
  EXPECT_THAT(read_vocabulary(checkpoint.path).end_tokens, ElementsAre(1, 3, 4, 5, 6));
  EXPECT_EQ(checkpoint.sampling.temperature, 0.5);
  EXPECT_EQ(checkpoint.sampling.top_k, 20);
  EXPECT_FALSE(checkpoint.sampling.top_p);
  EXPECT_THAT(checkpoint.notes, ElementsAre(HasSubstr("mirostat is not applied")));

  plan.values.erase("tokenizer.ggml.token_type");
  EXPECT_THAT([&] { read_vocabulary(plan.write()); },
              testing::ThrowsMessage<Error>(HasSubstr("missing tokenizer.ggml.token_type")));
}

TEST(Gguf, GemmaWindowPatternIsARunOrAFlagForEachLayer) {
  GgufPlan plan = gemma({.n_layers = 4});
  const auto windows = [&] {
    std::vector<int> result;
    const Config config = load_checkpoint(plan.write()).model.config;
    result.reserve(config.layers.size());
    for (const LayerConfig& layer : config.layers) result.push_back(layer.window);
    return result;
  };
  plan.set("gemma3.attention.sliding_window_pattern", 3);
  EXPECT_THAT(windows(), ElementsAre(16, 16, 0, 16));
  plan.set_integers("gemma3.attention.sliding_window_pattern", {0, 1, 1, 0});
  EXPECT_THAT(windows(), ElementsAre(0, 16, 16, 0));
  // A window beyond the stated context still binds once the context is raised.
  plan.set("gemma3.context_length", 8);
  EXPECT_THAT(windows(), ElementsAre(0, 16, 16, 0));
  plan.set_integers("gemma3.attention.sliding_window_pattern", {0, 1});
  EXPECT_THAT(refusal(plan.write()), HasSubstr("sliding_window_pattern"));
}

TEST(Gguf, GemmaMayDescribeAnImageEncoderThatIsInAnotherFile) {
  GgufPlan plan = gemma({});
  plan.set("gemma3.mm.tokens_per_image", 256);
  plan.set("gemma3.vision.attention.head_count", 16);
  EXPECT_EQ(refusal(plan.write()), "loaded");
  EXPECT_THAT(refusal_with("llama.vision.block_count", 27), HasSubstr("vision.block_count"));
}

TEST(Gguf, LargestGemmaScalesScoresByItsWidth) {
  const Sizes sizes = {.dim = 16, .hidden_dim = 8, .n_layers = 62};
  EXPECT_EQ(load_checkpoint(gemma(sizes).write()).model.config.attention_scale, 0.5);
}

}  // namespace
}  // namespace llamarada::test
