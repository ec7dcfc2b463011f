#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "src/base/format.h"
#include "tests/formats/model_files.h"
#include "tests/support/data.h"

namespace llamarada::test {
namespace {
namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;

fs::path folder_with(const std::string& key, const std::string& json) {
  FolderPlan plan;
  plan.config[key] = json;
  return plan.write();
}

std::string refusal_with_tensor(const std::string& name, const TensorPlan& tensor) {
  FolderPlan plan;
  plan.tensors[name] = tensor;
  return refusal(plan.write());
}

fs::path folder_with_file(const std::string& name, std::string_view bytes) {
  return write_file(FolderPlan().write() / name, bytes).parent_path();
}

struct Published {
  Sizes sizes;
  int features;
  int max_context;
  double theta, slowest_divisor;
  int n_windowed = 0;
};

TEST(Folder, EveryPublishedConfigLoadsOrIsRefusedByName) {
  REQUIRE_TEST_DATA();
  const Published llama_1b = {{2048, 8192, 16, 32, 8, 64, 128256}, 0, 131072, 5e5, 32};
  // clang-format off
  const std::map<std::string, Published> models = {
      {"Gemma-3-1B-it",
       {{1152, 6912, 26, 4, 1, 256, 262144}, kQkNorm | kPostNorms, 32768, 1e6, 1, 22}},
      {"Llama-2-7B", {{4096, 11008, 32, 32, 32, 128, 32000}, kOwnHead, 4096, 1e4, 1}},
      {"Llama-3.1-70B-Instruct", {{8192, 28672, 80, 64, 8, 128, 128256}, kOwnHead, 131072, 5e5, 8}},
      {"Llama-3.1-8B", {{4096, 14336, 32, 32, 8, 128, 128256}, kOwnHead, 131072, 5e5, 8}},
      {"Llama-3.2-1B", llama_1b},
      {"Llama-3.2-1B-Instruct", llama_1b},
      {"Mistral-7B-Instruct-v0.3", {{4096, 14336, 32, 32, 8, 128, 32768}, kOwnHead, 32768, 1e6, 1}},
      {"Phi-3-mini-128k-instruct",
       {{3072, 8192, 32, 32, 32, 96, 32064}, kOwnHead | kFused, 131072, 1e4, 3.05, 32}},
      {"Phi-4-mini-instruct", {{3072, 8192, 32, 24, 8, 128, 200064}, kFused, 131072, 1e4, 1, 32}},
      {"Qwen2.5-0.5B", {{896, 4864, 24, 14, 2, 64, 151936}, kBias, 32768, 1e6, 1}},
      {"Qwen2.5-7B-Instruct",
       {{3584, 18944, 28, 28, 4, 128, 152064}, kOwnHead | kBias, 32768, 1e6, 1}},
      {"Qwen3-0.6B", {{1024, 3072, 28, 16, 8, 128, 151936}, kQkNorm, 40960, 1e6, 1}},
      {"Qwen3-8B", {{4096, 12288, 36, 32, 8, 128, 151936}, kOwnHead | kQkNorm, 40960, 1e6, 1}},
      {"SmolLM2-135M", {{576, 1536, 30, 9, 3, 64, 49152}, 0, 8192, 1e5, 1}},
      {"TinyLlama-v1.1", {{2048, 5632, 22, 32, 4, 64, 32000}, kOwnHead, 2048, 1e4, 1}},
  };
  // clang-format on
  size_t n_loaded = 0;
  for (const auto& entry : fs::directory_iterator(data_folder() / "configs")) {
    const std::string name = entry.path().filename();
    SCOPED_TRACE(name);
    const fs::path folder = new_folder();
    fs::copy(entry, folder);
    if (name == "Qwen3-30B-A3B") {
      EXPECT_THAT(refusal(folder), HasSubstr("qwen3_moe"));
      continue;
    }
    const Published& expected = models.at(name);
    FolderPlan(expected.sizes, expected.features).write_tensors(folder / "model.safetensors");
    const Checkpoint checkpoint = load_checkpoint(folder);
    const Config& config = checkpoint.model.config;
    EXPECT_EQ(config.max_context, expected.max_context);
    const int n_pairs = name.starts_with("Phi") ? 48 : config.head_dim / 2;
    ASSERT_EQ(config.n_rope_pairs(), n_pairs);
    const double period = std::pow(expected.theta, 1 - 1.0 / n_pairs) * expected.slowest_divisor;
    EXPECT_NEAR(config.ropes[0].frequencies.back() * period, 1, 1e-5);
    EXPECT_EQ(config.long_rope_after, name.starts_with("Phi") ? 4096 : 0);
    EXPECT_EQ(std::ranges::count(config.layers, 0, &LayerConfig::window),
              config.n_layers() - expected.n_windowed);
    EXPECT_FALSE(checkpoint.end_tokens.empty());
    EXPECT_TRUE(checkpoint.notes.empty());
    fs::remove_all(folder);
    ++n_loaded;
  }
  EXPECT_EQ(n_loaded, models.size());
}

TEST(Folder, HeadSizeNeedNotFollowFromTheWidth) {
  const Sizes sizes = {.dim = 2560, .n_heads = 32, .n_kv_heads = 8, .head_dim = 128};
  const Model model = load_checkpoint(FolderPlan(sizes).write()).model;
  EXPECT_EQ(model.weights.layers[0].wqkv[0].stored.rows, 4096);
  EXPECT_EQ(model.config.n_rope_pairs(), 64);
  EXPECT_FLOAT_EQ(model.config.attention_scale, 1 / std::sqrt(128.0F));
}

TEST(Folder, HeadIsTheEmbeddingOnlyWhenTiedAndAbsent) {
  EXPECT_THAT(refusal(FolderPlan({}, 0).write()), Mentions("lm_head.weight", "missing"));
  for (const std::string absent : {"", "lm_head.weight", "model.embed_tokens.weight"}) {
    FolderPlan plan;
    plan.config["tie_word_embeddings"] = "true";
    plan.tensors.erase(absent);
    EXPECT_EQ(load_checkpoint(plan.write()).model.weights.own_head.has_value(), absent.empty());
  }
}

TEST(Folder, RopeSettingsAreFoundWhereverTheyAre) {
  FolderPlan plan({.head_dim = 4});
  const auto config = [&] { return load_checkpoint(plan.write()).model.config; };
  plan.config["rope_parameters"] = R"({"rope_type": "default", "rope_theta": 256})";
  EXPECT_THAT(config().ropes[0].frequencies, ElementsAre(1, 1.0 / 16));
  plan.config["rope_scaling"] = R"({"type": "linear", "factor": 2})";
  EXPECT_THAT(config().ropes[0].frequencies, ElementsAre(0.5, 1.0 / 32));
  plan.config["rope_scaling"] = R"({"type": "yarn", "factor": 4})";
  EXPECT_EQ(config().max_context, 4 * 2048);
  const std::vector<float> usual = config().ropes[0].frequencies;
  plan.config["rope_scaling"] = R"({"type": "yarn", "factor": 4, "beta_fast": 0, "beta_slow": 0})";
  EXPECT_EQ(config().ropes[0].frequencies, usual);
}

TEST(Folder, UnknownOrSenselessSettingsAreRefusedByName) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"model_type", R"("gpt2")", "gpt2"},
      {"model_type", "null", "model_type"},
      {"architectures", R"(["LlamaForSequenceClassification"])", "SequenceClassification"},
      {"hidden_act", R"("relu")", "relu"},
      {"attention_bias", "true", "attention_bias"},
      {"mlp_bias", "true", "mlp_bias"},
      {"is_causal", "false", "is_causal"},
      {"attn_logit_softcapping", "50.0", "attn_logit_softcapping"},
      {"quantization_config", R"({"quant_method": "awq"})", "awq"},
      {"sliding_window", "16", "sliding_window"},
      {"layer_types", R"(["full_attention", "linear_attention"])", "linear_attention"},
      {"layer_types", R"(["full_attention"])", "each layer"},
      {"partial_rotary_factor", "0.5", "partial_rotary_factor"},
      {"rope_scaling", R"({"type": "dynamic", "factor": 2})", "dynamic"},
      {"rope_scaling", R"({"type": "linear", "factor": 2, "alpha": 3})", "rope_scaling.alpha"},
      {"rope_scaling", R"({"factor": 2})", "rope_scaling.factor"},
      {"rope_scaling", R"({"type": "linear", "factor": 0})", "factor is 0"},
      {"rope_scaling", R"({"type": "yarn", "beta_fast": 0.5})", "blend"},
      {"rope_scaling", R"({"type": "llama3", "factor": 8})", "low_freq_factor"},
      {"rope_scaling", R"({"type": "longrope", "short_factor": [1]})", "8 numbers"},
      {"rope_theta", R"("10000")", "rope_theta"},
      {"rope_theta", "1e300", "frequency"},
      {"rms_norm_eps", "-1", "epsilon"},
      {"hidden_size", "64.5", "hidden_size"},
      {"hidden_size", "null", "hidden_size"},
      {"num_attention_heads", "0", "number of heads"},
      {"num_hidden_layers", "4294967298", "number of layers"},
      {"vocab_size", "41", "[41, 64]"},
      {"eos_token_id", R"("</s>")", "eos_token_id"}};
  for (const auto& [key, json, cause] : cases) {
    EXPECT_THAT(refusal(folder_with(key, json)), HasSubstr(cause));
  }
}

TEST(Folder, SettingsWithNoEffectAreAllowed) {
  const std::map<std::string, std::string> settings = {
      {"unsloth_fixed", "true"},
      {"_attn_implementation_autoset", "true"},
      {"attention_dropout", "0.1"},
      {"a_feature_switched_off", "false"},
      {"hidden_size", "64.0"},
      {"an_empty_text", R"("")"},
      {"layer_types", R"(["full_attention", "full_attention"])"}};
  for (const auto& [key, json] : settings) EXPECT_EQ(refusal(folder_with(key, json)), "loaded");
}

TEST(Folder, TensorsAreUsedOrRefusedByName) {
  const auto with = [](const TensorPlan& head) {
    return refusal_with_tensor("lm_head.weight", head);
  };
  EXPECT_THAT(with({{40, 64}, "F8_E4M3"}), Mentions("lm_head.weight", "F8_E4M3"));
  EXPECT_THAT(with({{40, 0}}), HasSubstr("not a vector or a matrix"));
  EXPECT_THAT(with({.shape = {40, 64}, .moved_by = -4}), HasSubstr("no range of bytes"));
  EXPECT_THAT(with({.shape = {40, 64}, .moved_by = 4}), HasSubstr("overlaps"));
  EXPECT_THAT(with({.shape = {40, 64}, .moved_by = int64_t{1} << 50}), HasSubstr("cut short"));
  EXPECT_THAT(refusal(FolderPlan({}, kOwnHead | kBias).write()), HasSubstr("k_proj.bias"));
  EXPECT_THAT(refusal(folder_with("model_type", R"("qwen2")")), Mentions("q_proj.bias", "missing"));
  EXPECT_EQ(refusal_with_tensor("model.layers.0.self_attn.rotary_emb.inv_freq", {{8}}), "loaded");
}

TEST(Folder, MissingOrDamagedFilesAreNamed) {
  EXPECT_THAT(refusal(new_folder()), HasSubstr("no config.json"));
  EXPECT_THAT(refusal(FolderPlan().write_tensors(new_folder() / "alone.safetensors")),
              HasSubstr("alone.safetensors has no config.json beside it"));
  const fs::path pipe = new_folder() / "config.json";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  EXPECT_THAT(refusal(pipe.parent_path()), HasSubstr("config.json is a pipe"));
  const fs::path weights = FolderPlan().write() / "model.safetensors";
  const uint64_t size = fs::file_size(weights);
  fs::resize_file(weights, size + 1);
  EXPECT_THAT(refusal(weights), Mentions("accounts for", std::to_string(size)));
  fs::resize_file(weights, size - 100);
  EXPECT_THAT(refusal(weights), Mentions(std::to_string(size - 100), std::to_string(size)));
  fs::resize_file(weights, 100);
  EXPECT_THAT(refusal(weights), HasSubstr("cut short"));
  fs::remove(weights);
  EXPECT_THAT(refusal(weights.parent_path()), HasSubstr("no model.safetensors"));

  const std::string short_range =
      R"({"t": {"dtype": "F32", "shape": [9], "data_offsets": [0, 4]}})";
  const std::string twice = R"({"t": {"dtype": "F16"}, )" + short_range.substr(1);
  const std::vector<std::array<std::string, 3>> cases = {
      {"model.safetensors", "version https://git-lfs.github.com/spec/v1\n", "Git LFS"},
      {"model.safetensors", bytes_of(UINT64_MAX) + "{}", "not a safetensors file"},
      {"model.safetensors", bytes_of(short_range.size()) + short_range + "1234", "needs 36 bytes"},
      {"model.safetensors", bytes_of(twice.size()) + twice + "1234", "a tensor twice"},
      {"config.json", "", "empty"},
      {"config.json", "[]", "not a JSON object"},
      {"config.json", "{\n\"model_type\": \"llama\",\n}", "line 3"},
      {"config.json", std::string("\xff\xfe{\0}\0", 6), "UTF-16"},
      {"config.json", std::string("\0{\0}", 4), "UTF-16"},
      {"config.json", std::string(1 << 20, '['), "64 levels"},
      {"generation_config.json", R"({"top_p": 2})", "top_p"}};
  for (const auto& [name, bytes, cause] : cases) {
    EXPECT_THAT(refusal(folder_with_file(name, bytes)), HasSubstr(cause));
  }
}

TEST(Folder, ByteOrderMarkIsAllowed) {
  const std::string config = "\xef\xbb\xbf" + FolderPlan().config_json();
  EXPECT_EQ(refusal(folder_with_file("config.json", config)), "loaded");
}

TEST(Folder, ShardsMustBeWholeAndInTheFolder) {
  FolderPlan body({}, 0), head;
  head.tensors = {{"lm_head.weight", {{40, 64}}}};
  const fs::path folder = body.write();
  fs::rename(folder / "model.safetensors", folder / "1.safetensors");
  const auto with_second = [&](std::string_view name) {
    write_file(folder / "model.safetensors.index.json",
               formatted(R"({{"weight_map": {{"a": "1.safetensors", "b": "{}"}}}})", name));
    return refusal(folder);
  };
  head.write_tensors(folder.parent_path() / "2.safetensors");
  EXPECT_THAT(with_second("../2.safetensors"), HasSubstr("not a safetensors file in the folder"));
  EXPECT_THAT(with_second("2.safetensors"), HasSubstr("2.safetensors is missing"));
  body.write_tensors(folder / "2.safetensors");
  EXPECT_THAT(with_second("2.safetensors"), HasSubstr("in two files"));
  head.write_tensors(folder / "2.safetensors");
  EXPECT_EQ(with_second("2.safetensors"), "loaded");
  EXPECT_EQ(refusal(folder / "2.safetensors"), "loaded");
}

TEST(Folder, LinksStayInTheFolderOrEndInTheHubsCache) {
  for (const char* name : {"config.json", "model.safetensors", "generation_config.json"}) {
    const fs::path folder = folder_with_file("generation_config.json", "{}"), link = folder / name;
    const auto moved_to = [&](const fs::path& place) {
      fs::create_directories(place.parent_path());
      fs::rename(fs::canonical(link), place);
      fs::remove(link);
      fs::create_symlink(place.lexically_relative(folder), link);
      return refusal(folder);
    };
    EXPECT_EQ(moved_to(folder / "inner" / "file"), "loaded");
    EXPECT_EQ(moved_to(new_folder() / "blobs" / std::string(40, 'a')), "loaded");
    EXPECT_THAT(moved_to(folder.string() + " beside/" + name), Mentions(name, "outside"));
    fs::remove(fs::canonical(link));
    EXPECT_THAT(refusal(folder), Mentions(name, "leads nowhere"));
  }
  const fs::path alias = new_folder() / "alias";
  fs::create_symlink(FolderPlan().write(), alias);
  EXPECT_EQ(refusal(alias), "loaded");
}

TEST(Folder, OpensFromAFileInIt) {
  FolderPlan plan;
  const fs::path folder = plan.write();
  write_file(folder / "tokenizer.json", "{}");
  EXPECT_EQ(load_checkpoint(folder / "config.json").tokenizer, folder / "tokenizer.json");
  plan.tensors["lm_head.weight"].dtype = "F16";
  const Checkpoint tuned = load_checkpoint(plan.write_tensors(folder / "tuned.safetensors"));
  EXPECT_EQ(tuned.path, folder);
  EXPECT_EQ(tuned.model.weights.head()[0].stored.type, WeightType::kF16);
}

TEST(Folder, UnpaddedHeaderGivesAlignedTensors) {
  FolderPlan plan;
  plan.header_padding = 1;
  const Checkpoint checkpoint = load_checkpoint(plan.write());
  EXPECT_EQ(reinterpret_cast<uintptr_t>(checkpoint.model.weights.head()[0].stored.data) % 2, 0);
  EXPECT_THAT(checkpoint.notes, ElementsAre(HasSubstr("misaligned")));
}

TEST(Folder, GenerationConfigGivesEndTokensAndSamplingDefaults) {
  const fs::path folder = folder_with("eos_token_id", "9");
  const auto with = [&](std::string_view json) {
    write_file(folder / "generation_config.json", json);
    return load_checkpoint(folder);
  };
  const Checkpoint sampled = with(R"({"eos_token_id": [7, 9, 3, 40], "do_sample": true,
      "temperature": 0.5, "top_k": 20, "repetition_penalty": 1.25, "num_beams": 1})");
  EXPECT_THAT(sampled.end_tokens, ElementsAre(3, 7, 9));
  EXPECT_EQ(sampled.sampling.temperature, 0.5);
  EXPECT_EQ(sampled.sampling.top_k, 20);
  EXPECT_EQ(sampled.sampling.repetition_penalty, 1.25);
  EXPECT_FALSE(sampled.sampling.top_p);
  EXPECT_TRUE(sampled.notes.empty());
  EXPECT_EQ(with(R"({"do_sample": false, "temperature": 0.5})").sampling.temperature, 0);
  EXPECT_THAT(with(R"({"penalty_alpha": 0.6})").notes, ElementsAre(HasSubstr("penalty_alpha")));
  EXPECT_THAT(with(R"({"num_beams": 4})").notes, ElementsAre(HasSubstr("num_beams")));
}

TEST(WeightsOption, WidthThatForcesAnotherTypeIsNoted) {
  using enum WeightType;
  const fs::path folder = FolderPlan({.dim = 256, .hidden_dim = 172}).write();
  const auto types_under = [&](WeightType type) {
    CheckpointOptions options;
    options.weights = type;
    const Checkpoint checkpoint = load_checkpoint(folder, options);
    const StoredWeights& weights = checkpoint.model.weights;
    const auto& layer = weights.layers[1];
    EXPECT_EQ(layer.wqkv[2].stored.type, kBF16);
    return std::pair(std::vector{weights.head()[0].run_as, layer.wqkv[2].run_as, layer.wo[0].run_as,
                                 layer.w_down[0].run_as},
                     checkpoint.notes);
  };
  const auto [types, notes] = types_under(kQ4_K);
  EXPECT_THAT(types, ElementsAre(kQ8_0, kQ4_K, kQ8_0, kBF16));
  EXPECT_THAT(notes, ElementsAre(Mentions("width 64", "Q8_0"), Mentions("width 172", "BF16")));
  EXPECT_THAT(types_under(kQ8_0).first, ElementsAre(kQ8_0, kQ8_0, kQ8_0, kBF16));
  EXPECT_TRUE(types_under(kBF16).second.empty());
}

}  // namespace
}  // namespace llamarada::test
