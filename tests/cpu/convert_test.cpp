#include "kernels/cpu/convert.h"

#include <gmock/gmock.h>

#include "src/base/error.h"
#include "tests/support/close.h"
#include "tests/support/random.h"

namespace llamarada::test {
namespace {

using enum WeightType;
using Floats = std::vector<float>;

Floats round_trip(const Floats& values, WeightType type, int64_t cols = 256) {
  const int64_t rows = std::ssize(values) / cols;
  const OwnedTensor converted = random_tensor(type, rows, cols, 1);
  cpu::convert_rows(float_tensor(values, rows, cols), 0, rows, type, converted.writable());
  return decode_tensor(converted);
}

double rms_error(const Floats& values, WeightType type) {
  const Floats rounded = round_trip(values, type);
  double squares = 0;
  for (size_t i = 0; i < values.size(); ++i) squares += std::pow(rounded[i] - values[i], 2);
  return std::sqrt(squares / static_cast<double>(values.size()));
}

TEST(Bfloat16, RoundsToNearestEven) {
  EXPECT_EQ(Bfloat16::nearest(1.005859375F).bits, 0x3f81);
  EXPECT_EQ(Bfloat16::nearest(1.00390625F).bits, 0x3f80);
  EXPECT_EQ(Bfloat16::nearest(1.01171875F).bits, 0x3f82);
  EXPECT_TRUE(std::isnan(Bfloat16::nearest(bits_as<float>(0x7f800001)).value()));
  EXPECT_EQ(round_trip(Floats(7, 1.005859375F), kBF16, 7), Floats(7, 1.0078125F));
}

TEST(Half, RoundsToNearestEven) {
  for (uint16_t bits = 0; bits < 0x7bff; ++bits) {
    const float low = Half{bits}.value(), high = Half{static_cast<uint16_t>(bits + 1)}.value();
    const float middle = (low + high) / 2;
    ASSERT_EQ(Half::nearest(-low).bits, bits | 0x8000);
    ASSERT_EQ(Half::nearest(std::nextafter(middle, low)).bits, bits);
    ASSERT_EQ(Half::nearest(middle).bits, bits + bits % 2);
    ASSERT_EQ(Half::nearest(std::nextafter(middle, high)).bits, bits + 1);
  }
  EXPECT_EQ(Half::nearest(65519).value(), 65504);
  EXPECT_EQ(Half::nearest(65520).value(), INFINITY);
  EXPECT_EQ(Half::nearest(-1e30F).value(), -INFINITY);
}

TEST(Decode, AnInt8GroupMaySpanTwoRows) {
  const int8_t levels[] = {1, 2, 3, 4, -5, 6};
  const float scales[] = {1, 10, 100};
  const Tensor tensor{kInt8, 2, 3, reinterpret_cast<const std::byte*>(levels), scales, 2};
  EXPECT_EQ(decode_tensor(tensor), (Floats{1, 2, 30, 40, -500, 600}));
}

TEST(Convert, WritesTheRowsAskedFor) {
  for (const WeightType type : kAllWeightTypes) {
    const OwnedTensor tensor = random_tensor(type, 5, 256, 2);
    Floats rows(512);
    cpu::convert_rows(tensor, 2, 2, kF32, reinterpret_cast<std::byte*>(rows.data()));
    EXPECT_TRUE(is_identical(rows, std::span<const float>(decode_tensor(tensor)).subspan(512, 512)))
        << name_of(type);
  }
}

// The bounds are the errors of llama-quantize on these same values.
TEST(Quantise, IsAsPreciseAsLlamaCpp) {
  const Floats values = random_floats(65536, 3, 0.02F);
  EXPECT_LT(rms_error(values, kQ8_0), 1.0156e-4);
  EXPECT_LT(rms_error(values, kQ4_K), 1.3731e-3);
}

TEST(Quantise, CopesWithDegenerateBlocks) {
  Floats outlier = random_floats(256, 4, 1e-3F), with_empty_group = random_floats(256, 5);
  outlier[77] = -50;
  std::fill_n(&with_empty_group[64], 32, 0);
  const Floats blocks[] = {Floats(256, 0),
                           Floats(256, 0.3F),
                           Floats(256, -0.3F),
                           random_floats(256, 6, 0.1F, 5),
                           random_floats(256, 7, 0.1F, -5),
                           random_floats(256, 8, 1e4F),
                           outlier,
                           with_empty_group};
  for (int index = 0; const Floats& block : blocks) {
    SCOPED_TRACE(index++);
    EXPECT_TRUE(is_close(round_trip(block, kQ8_0), block, 1.0 / 250));
    EXPECT_TRUE(is_close(round_trip(block, kQ4_K), block, 1.0 / 12));
  }
}

TEST(Quantise, TurnsWeightsBelowItsRangeIntoZero) {
  for (const WeightType type : {kQ8_0, kQ4_K}) {
    for (const float size : {1e-12F, 1e-20F, 1e-40F}) {
      EXPECT_EQ(round_trip(random_floats(256, 9, size), type), Floats(256, 0)) << name_of(type);
    }
  }
}

TEST(Quantise, KeepsDamageVisible) {
  for (const WeightType type : {kQ8_0, kQ4_K}) {
    for (const float damage : {NAN, INFINITY, -INFINITY, 1e12F, -1e30F}) {
      Floats values = random_floats(256, 9);
      values[100] = damage;
      EXPECT_FALSE(std::isfinite(round_trip(values, type)[100])) << name_of(type) << " " << damage;
    }
  }
}

TEST(Convert, RefusesWhatItCannotWrite) {
  const OwnedTensor tensor = random_tensor(kF32, 1, 576, 10);
  const auto refusal = [](const char* cause) {
    return testing::ThrowsMessage<Error>(testing::HasSubstr(cause));
  };
  EXPECT_THAT([&] { cpu::convert_rows(tensor, 0, 1, kQ4_K, nullptr); }, refusal("576"));
  EXPECT_THAT([&] { cpu::convert_rows(tensor, 0, 1, kQ5_1, nullptr); }, refusal("Q5_1"));
}

}  // namespace
}  // namespace llamarada::test
