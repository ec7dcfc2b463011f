#include "models/memory_plan.h"

#include <gmock/gmock.h>

#include "src/base/error.h"
#include "tests/support/random.h"

namespace llamarada::test {
namespace {

using testing::AllOf;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

// Of 32 layers, with 1,024 bfloat16 keys and as many values at a position.
constexpr int64_t kPageBytes = int64_t{32} * kPageSize * 1024 * 4;

CachePlan plan(const BackendOptions& options, int64_t pages_free) {
  return plan_cache(make_config({.max_context = 131072}), options, kPageBytes,
                    pages_free * kPageBytes + 5);
}

TEST(PlanCache, TakesTheLargestContextThatFits) {
  EXPECT_THAT(plan({}, 9000), FieldsAre(131072, 2048));
  EXPECT_THAT(plan({}, 100), FieldsAre(6400, 100));
  EXPECT_THAT(plan({.n_slots = 3}, 9000), FieldsAre(131072, 6144));
  EXPECT_THAT(plan({.n_slots = 8}, 9000), FieldsAre(131072, 9000));
}

TEST(PlanCache, KeepsWhatTheOptionsSet) {
  EXPECT_THAT(plan({.context = 65, .n_slots = 4}, 100), FieldsAre(65, 8));
  EXPECT_THAT(plan({.context = 6400, .n_slots = 4}, 100), FieldsAre(6400, 100));
  EXPECT_THAT(plan({.n_pages = 10}, 100), FieldsAre(640, 10));
  EXPECT_THAT(plan({.context = 100, .n_pages = 10}, 100), FieldsAre(100, 10));
}

TEST(PlanCache, NamesTheNeededAndTheFreeBytes) {
  EXPECT_THAT(
      [] { plan({.context = 131072}, 100); },
      ThrowsMessage<Error>(AllOf(HasSubstr("needs 17179869184 bytes"), HasSubstr("838860805 bytes"),
                                 HasSubstr("--context 6400"))));
  EXPECT_THAT([] { plan({}, -1); }, ThrowsMessage<Error>(HasSubstr("0 bytes are free")));
  EXPECT_THAT([] { plan({.n_pages = 101}, 100); }, ThrowsMessage<Error>(HasSubstr("are free")));
  EXPECT_THAT([] { plan({.context = 641, .n_pages = 10}, 100); },
              ThrowsMessage<Error>(HasSubstr("takes 11 pages")));
  EXPECT_THAT([] { require_weights_fit(7, 6); },
              ThrowsMessage<Error>(HasSubstr("needs 7 bytes and 6 bytes are free")));
}

}  // namespace
}  // namespace llamarada::test
