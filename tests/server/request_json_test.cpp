#include <gmock/gmock.h>

#include "src/base/error.h"
#include "src/server/json.h"

namespace llamarada::server {
namespace {

TEST(RequestJson, KeepsOrderAndTheLastValueOfARepeatedKey) {
  EXPECT_EQ(
      Field::parse(R"({"z": 1, "a": [{}, [], -2, 0.5, "é", {"k": null}], "z": [true]})").json(),
      R"({"z":[true],"a":[{},[],-2,0.5,"é",{"k":null}]})");
}

TEST(RequestJson, NamesWhatIsWrong) {
  const auto refuses = [](const char* body, const char* cause) {
    EXPECT_THAT([&] { Field::parse(body); },
                testing::ThrowsMessage<Error>(testing::HasSubstr(cause)));
  };
  refuses(R"({"a": 1,})", "at byte 9");
  refuses(R"({"a": 1e999})", "too large");
  refuses("[]", "not a JSON object");
}

}  // namespace
}  // namespace llamarada::server
