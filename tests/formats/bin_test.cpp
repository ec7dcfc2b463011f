// llama2.c's checkpoints, and files that are no model at all. tests/oracle checks their logits.
#include <cmath>

#include "tests/formats/model_files.h"
#include "tests/support/close.h"
#include "tests/support/data.h"
#include "tests/support/random.h"

namespace llamarada::test {
namespace {
namespace fs = std::filesystem;
using testing::ElementsAre;

fs::path saved(std::string_view bytes) { return write_file(new_folder() / "model.bin", bytes); }

TEST(Bin, WrongSizeIsRefusedWithBothSizes) {
  const std::string whole = tiny_bin();
  ASSERT_EQ(whole.size(), 812);
  EXPECT_EQ(refusal(saved(whole)), "loaded");
  EXPECT_THAT(refusal(saved(whole.substr(0, 712))), Mentions("cut short", "712", "812"));
  EXPECT_THAT(refusal(saved(whole + "x")), Mentions("813", "812"));
  EXPECT_THAT(refusal(saved(whole.substr(0, 5))), Mentions("cut short", "28"));
  EXPECT_THAT(refusal(saved("24ka" + whole.substr(0, 50))), Mentions("cut short", "256"));
}

TEST(Bin, ImpossibleHeaderIsRefusedBeforeAnythingIsAllocated) {
  EXPECT_THAT(refusal(saved(bytes_of(4, 4, 1, 0, 1, 10, 8))), Mentions("number of heads", "is 0"));
  EXPECT_THAT(refusal(saved(bytes_of(4, 4, INT32_MAX, 1, 1, 10, 8))), Mentions("layers", "1024"));
  EXPECT_THAT(refusal(saved(bytes_of(4, 4, 1, 1, 1, INT32_MIN, 8))),
              Mentions("vocabulary", "2147483648"));
  EXPECT_THAT(refusal(saved(bytes_of(12, 4, 1, 3, 2, 10, 8))), Mentions("3 heads", "2 KV heads"));
  EXPECT_THAT(refusal(saved(bytes_of(6, 4, 1, 2, 2, 10, 8))), Mentions("head size is 3", "even"));
  EXPECT_THAT(refusal(saved(bytes_of(1 << 20, 1 << 20, 1024, 1024, 1024, -(1 << 24), 1 << 24))),
              Mentions("cut short", "has 28 bytes"));
  EXPECT_THAT(refusal(saved(later_header(3, 4, 0))), Mentions("version 3", "0, 1 or 2"));
  EXPECT_THAT(refusal(saved(later_header(2, 4, 0))), Mentions("groups of 0", "width, 4"));
  EXPECT_THAT(refusal(saved(later_header(2, 4, 3))), Mentions("groups of 3", "width, 4"));
}

TEST(Bin, OtherKindsOfFileAreNamed) {
  const std::map<std::string, std::string> causes = {
      {"", "is empty"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 60816028\n", "Git LFS"},
      {"<!DOCTYPE html><html><body>A model card</body></html>", "web page"},
      {"PK\3\4 and the rest of an archive", "PyTorch"},
      {"tjgg and the rest of an old file", "GGML"},
      {"\3757zXZ and the rest of a stream", "xz"},
      {R"({"version": "1.0", "model": {}})", "JSON"},
      {"Once upon a time there was a text file.", "is a model file"}};
  for (const auto& [bytes, cause] : causes)
    EXPECT_THAT(refusal(saved(bytes)), testing::HasSubstr(cause));
  EXPECT_THAT(refusal(new_folder() / "absent.bin"), Mentions("absent.bin", "No such file"));
}

TEST(Bin, ContentDecidesTheFormatAndNotTheName) {
  EXPECT_EQ(load_checkpoint(saved(GgufPlan().bytes())).format, CheckpointFormat::kGguf);
  EXPECT_EQ(load_checkpoint(write_file(new_folder() / "model.gguf", tiny_bin())).format,
            CheckpointFormat::kBin);
}

TEST(Bin, VocabularySizeTellsLlama2From3) {
  const Checkpoint two = load_checkpoint(saved(tiny_bin(32000)));
  EXPECT_THAT(two.end_tokens, ElementsAre(1, 2));
  EXPECT_THAT(two.model.config.ropes[0].frequencies, ElementsAre(1, 0.01F));
  const Checkpoint three = load_checkpoint(saved(tiny_bin(128256)));
  EXPECT_THAT(three.end_tokens, ElementsAre(128001, 128008, 128009));
  EXPECT_THAT(three.notes, ElementsAre(testing::HasSubstr("--rope-llama3-factor")));
  EXPECT_FLOAT_EQ(three.model.config.ropes[0].frequencies[1], 1 / std::sqrt(5e5F));
}

TEST(Bin, TokenizerIsFoundBesideTheModel) {
  const fs::path path = saved(tiny_bin());
  const fs::path working = fs::current_path();
  fs::current_path(new_folder());
  EXPECT_EQ(load_checkpoint(path).tokenizer, "");
  // From the last resort to the best.
  for (const fs::path& tokenizer :
       {fs::path("tokenizer.bin"), path.parent_path() / "tokenizer.json",
        path.parent_path() / "tokenizer.bin", path.parent_path() / "tok10.bin"}) {
    write_file(tokenizer, "any");
    EXPECT_EQ(load_checkpoint(path).tokenizer, tokenizer);
  }
  fs::current_path(working);
}

TEST(Bin, ScalesAtOddOffsetsAreAligned) {
  std::string file = later_header(2, 2, 2) + std::string(3 * 2 * sizeof(float), '\0');
  for (const int count : {10, 4, 4, 4, 4, 6, 6, 6}) {
    file.append(count, '\3');
    for (int group = 0; group < count / 2; ++group) file += bytes_of(0.5F);
  }
  const Checkpoint checkpoint = load_checkpoint(saved(file));
  const Tensor& embedding = checkpoint.model.weights.embedding[0].stored;
  EXPECT_EQ(reinterpret_cast<uintptr_t>(embedding.scales) % alignof(float), 0);
  EXPECT_EQ(decode_tensor(embedding), std::vector<float>(10, 1.5));
}

TEST(Bin, SenselessOverridesAreRefused) {
  const fs::path path = saved(tiny_bin());
  for (const double value : {0.0, -1.0, double{NAN}, double{INFINITY}}) {
    CheckpointOptions theta, factor, eps;
    theta.rope_theta = factor.rope_llama3_factor = eps.norm_eps = value;
    EXPECT_THAT(refusal(path, theta), Mentions("theta", "positive"));
    EXPECT_THAT(refusal(path, factor), Mentions("factor", "positive"));
    EXPECT_THAT(refusal(path, eps), Mentions("epsilon", "positive"));
  }
}

TEST(Bin, StoriesModelEqualsItsGguf) {
  REQUIRE_TEST_DATA();
  const Checkpoint bin = load_checkpoint(data_file("stories260K/stories260K.bin"));
  const Checkpoint gguf = load_checkpoint(data_file("stories260K/stories260K.gguf"));
  const auto values_of = [](const Model& model) {
    std::vector<float> all = model.config.ropes[0].frequencies;
    const auto add = [&](const std::vector<float>& values) {
      all.insert(all.end(), values.begin(), values.end());
      return 0;
    };
    StoredWeights weights = model.weights;
    weights.own_head = weights.head();
    const auto add_parts = [&](const StoredMatrix& matrix, MatrixRole) {
      for (const MatrixPart& part : matrix) add(decode_tensor(part.stored));
      return 0;
    };
    load_weights(weights, add_parts, add);
    return all;
  };
  EXPECT_TRUE(is_identical(values_of(bin.model), values_of(gguf.model)));
  EXPECT_EQ(bin.model.config.rope_pairing, gguf.model.config.rope_pairing);
  EXPECT_THAT(bin.end_tokens, testing::IsSupersetOf(gguf.end_tokens));
  EXPECT_EQ(gguf.tokenizer, gguf.path);
}

}  // namespace
}  // namespace llamarada::test
