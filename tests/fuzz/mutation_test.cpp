// A quick, seeded run of the fuzzer's targets. tools/fuzz.sh does the long one, under sanitizers.
#include <gmock/gmock.h>

#include <random>

#include "tests/fuzz/targets/targets.h"

namespace llamarada::test {
namespace {

// Changes a byte, puts in an extreme number, or cuts or repeats a stretch.
void mutate(std::string& input, std::mt19937& random) {
  const std::vector<std::string> extremes = {
      "\xFF\xFF\xFF\x7F", std::string(8, '\xFF'), std::string(4, '\0'), "99999999999", "-1", "e99"};
  const size_t at = random() % input.size(), from = random() % input.size();
  const size_t size = 1 + random() % 12;
  const std::string& extreme = extremes[random() % extremes.size()];
  switch (random() % 5) {
    case 0:
      input[at] = static_cast<char>(random());
      break;
    case 1:
      input[at] = input[from];
      break;
    case 2:
      input.replace(at, extreme.size(), extreme);
      break;
    case 3:
      input.erase(at, size);
      break;
    default:
      input.insert(at, input.substr(from, size));
  }
}

TEST(Fuzz, SeedsAreAccepted) {
  for (const FuzzTarget& target : fuzz_targets()) {
    for (int n = 0; const std::string& seed : target.seeds()) {
      EXPECT_EQ(target.refusal(seed), "") << target.name << " seed " << ++n;
    }
  }
}

TEST(Fuzz, ChangedFilesRunOrAreRefusedInOneLine) {
  constexpr int kRounds = 1500;
  for (const FuzzTarget& target : fuzz_targets()) {
    const std::vector<std::string> seeds = target.seeds();
    std::mt19937 random(1);
    int n_refused = 0;
    for (int round = 0; round < kRounds; ++round) {
      std::string input = seeds[round % seeds.size()];
      mutate(input, random);
      ASSERT_NO_THROW(n_refused += target.refusal(input).empty() ? 0 : 1)
          << target.name << " round " << round;
    }
    EXPECT_THAT(n_refused, testing::AllOf(testing::Gt(0), testing::Lt(kRounds))) << target.name;
  }
}

}  // namespace
}  // namespace llamarada::test
