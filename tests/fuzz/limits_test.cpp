// The costliest files that we can think of, at the limits that the manual states and past them.
#include <gmock/gmock.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <cstdio>

#include "src/base/format.h"
#include "tests/formats/model_files.h"
#include "tests/fuzz/targets/targets.h"

namespace llamarada::test {
namespace {

constexpr size_t kMib = 1 << 20, kMostTokens = 1 << 22;

std::string repeated(std::string_view text, size_t count) {
  std::string all(text);
  while (all.size() < count * text.size()) all.append(all, 0, count * text.size() - all.size());
  return all;
}

// In a process of its own, with 1 GiB and 30 seconds of CPU time.
void expect_capped(std::string_view target, const std::string& input, const char* outcome) {
  const auto run = [&] {
    const rlimit memory{1024 * kMib, 1024 * kMib}, seconds{30, 30};
    if (setrlimit(RLIMIT_DATA, &memory) != 0 || setrlimit(RLIMIT_CPU, &seconds) != 0) _exit(1);
    const std::string refusal = fuzz_target(target).refusal(input);
    std::fputs(refusal.empty() ? "accepted" : refusal.c_str(), stderr);
    _exit(0);
  };
  new_folder();  // makes the scratch folder in the process that will remove it
  EXPECT_EXIT(run(), testing::ExitedWithCode(0), testing::HasSubstr(outcome));
}

// The target's seed, with `member` first in its first JSON object.
std::string seed_with(std::string_view target, const std::string& member) {
  return "{" + member + "," + fuzz_target(target).seeds().front().substr(1);
}

std::string gguf_with(const std::string& key, uint32_t type, uint64_t count, size_t bytes_each) {
  GgufPlan plan({}, "gemma3");
  plan.set("tokenizer.ggml.model", "llama");
  plan.set("tokenizer.ggml.scores", 0);
  plan.values[key] = bytes_of(9, type, count) + std::string(count * bytes_each, '\0');
  return plan.bytes();
}

TEST(LimitsDeathTest, Json) {
  const auto with_objects = [](size_t bytes) {
    return seed_with("folder", R"("_": [)" + repeated("{},", bytes / 3) + "0]");
  };
  expect_capped("folder", with_objects(16 * kMib - 1000), "accepted");
  expect_capped("folder", with_objects(16 * kMib), "past the limit");
  const auto with_depth = [](size_t depth) {
    return seed_with("folder", R"("_": )" + repeated("[", depth - 1) + repeated("]", depth - 1));
  };
  expect_capped("folder", with_depth(64), "accepted");
  expect_capped("folder", with_depth(65), "past the limit");
}

TEST(LimitsDeathTest, Gguf) {
  const std::string pattern = "gemma3.attention.sliding_window_pattern";
  expect_capped("gguf", gguf_with(pattern, 0, 16 * kMib, 1), "a flag for each layer");
  expect_capped("gguf", gguf_with(pattern, 0, 16 * kMib + 1, 1), "the limit is");
  expect_capped("tokenizer", gguf_with("tokenizer.ggml.tokens", 8, kMostTokens + 1, 8),
                "more than 4194304 tokens");
}

TEST(LimitsDeathTest, GgufEntries) {
  const auto with_entries = [](size_t n_keys, size_t n_tensors) {
    GgufPlan plan;
    while (plan.values.size() < n_keys) plan.set(std::to_string(plan.values.size()), 0);
    while (plan.tensors.size() < n_tensors)
      plan.tensors[std::to_string(plan.tensors.size())] = {{1}};
    return plan.bytes();
  };
  expect_capped("gguf", with_entries(65536, 65536), "no part of a Llama");
  expect_capped("gguf", with_entries(65537, 0), "the limit is 65536");
  expect_capped("gguf", with_entries(0, 65537), "the limit is 65536");
}

TEST(LimitsDeathTest, ShapesCostNothingUntilTheFileBacksThem) {
  const std::array<int32_t, 7> largest = {1 << 20, 1 << 20, 1024, 1024, 1024, 1 << 24, 1 << 24};
  expect_capped("bin", bytes_of(largest), "cut short");
  for (size_t field = 0; field < largest.size(); ++field) {
    std::array<int32_t, 7> sizes = largest;
    ++sizes[field];
    expect_capped("bin", bytes_of(sizes), "must be 1 to");
  }
}

TEST(LimitsDeathTest, Tokenizers) {
  const char* too_many = "more than 4194304 tokens";
  const size_t count = kMostTokens + 2;
  expect_capped("tokenizer", std::string(4 + 8 * count, '\0'), too_many);
  expect_capped("tokenizer", repeated({"\n\2\n\0", 4}, count), too_many);
  expect_capped("tokenizer", R"({"model": {"vocab": {)" + repeated(R"("":0,)", count), too_many);
  std::string merging = fuzz_target("tokenizer").seeds().front();
  merging.insert(merging.find(R"("a b")"), repeated(R"("a b",)", kMostTokens - 2));
  expect_capped("tokenizer", merging, "accepted");
  expect_capped("tokenizer", merging.insert(merging.find(R"("a b")"), repeated(R"("a b",)", 2)),
                too_many);
  expect_capped("tokenizer", "{" + std::string(128 * kMib, ' '), "larger than 128 MiB");
}

TEST(LimitsDeathTest, AddedTokens) {
  const auto with_added = [](size_t count, size_t bytes_each) {
    std::string seed = fuzz_target("tokenizer").seeds().front(), added;
    for (size_t id = 20; id < 20 + count; ++id) {
      added += formatted(R"({{"id": {0}, "content": "{0:x<{1}}"}},)", id, bytes_each);
    }
    return seed.insert(seed.find('[') + 1, added);
  };
  expect_capped("tokenizer", with_added(4095, 1024), "accepted");
  expect_capped("tokenizer", with_added(4096, 1024), "4 MiB of them");
  expect_capped("tokenizer", with_added(1, 1025), "over 1024 bytes");
}

TEST(LimitsDeathTest, Templates) {
  const auto hoarding = [](const std::string& value) {
    return "{% set n = namespace(v=[]) %}{% for i in range(99999) %}{% set n.v = n.v + [" + value +
           "] %}{% endfor %}" + kNextFile + "{}";
  };
  for (const char* value : {"'a' * 999 * 9999", "range(99999)", "('a' * 99999) | list",
                            "('a ' * 999 * 999).split()", "('a' * 999 * 9999)[::-1]"}) {
    expect_capped("jinja", hoarding(value), "steps");
  }
  expect_capped("jinja", "{{ [" + repeated("0,", kMib / 2 - 9) + "] }}" + kNextFile + "{}",
                "steps");
}

}  // namespace
}  // namespace llamarada::test
