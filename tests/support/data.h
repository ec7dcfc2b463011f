// Public test data, which lies outside the checkout.
#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <string>

// Without the data a test skips, or under CI fails.
#define REQUIRE_TEST_DATA()                                                             \
  if (!std::filesystem::is_directory(llamarada::test::data_folder())) {                 \
    if (llamarada::test::under_ci()) FAIL() << "no " << llamarada::test::data_folder(); \
    GTEST_SKIP() << "no test data in " << llamarada::test::data_folder();               \
  }

namespace llamarada::test {

bool under_ci();

// $LLAMARADA_TEST_DATA, or ../shared/data beside the checkout.
std::filesystem::path data_folder();

// A file of the data folder. One that is stored as `name`.xz is unpacked into scratch_folder().
std::filesystem::path data_file(const std::string& name);

// An empty folder for this process, removed when it exits.
const std::filesystem::path& scratch_folder();

}  // namespace llamarada::test
