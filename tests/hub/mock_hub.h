// The repository o/m on a mock Hub, whose weights lie on a second host as the real one's do.
#pragma once

#include <gmock/gmock.h>

#include "src/base/error.h"
#include "src/base/file.h"
#include "src/hub/checksum.h"
#include "src/hub/hub.h"
#include "tests/hub/mock_server.h"
#include "tests/support/data.h"

namespace llamarada::test {

class MockHub : public testing::Test {
 protected:
  MockHub() {
    options_.cache =
        scratch_folder() / testing::UnitTest::GetInstance()->current_test_info()->name();
    options_.endpoint = hub_.url();
    options_.on_notice = [this](const std::string& line) { notices_.push_back(line); };
  }

  std::filesystem::path fetch(const std::string& name = "hf:o/m") {
    return fetch_model(name, options_);
  }
  void expect_error(const std::string& name, const std::string& cause) {
    EXPECT_THAT([&] { fetch(name); }, testing::ThrowsMessage<Error>(testing::HasSubstr(cause)));
  }
  static std::string read(const std::filesystem::path& path) {
    return std::string(MappedFile(path).text());
  }
  static std::string checksum(const std::string& content, size_t n_digits = hub::kSha256Digits) {
    hub::Checksum sum(n_digits, content.size());
    sum.add(content);
    return sum.finish();
  }
  std::filesystem::path folder() const { return options_.cache / "models--o--m"; }

  std::string commit_ = std::string(40, 'a');
  std::map<std::string, std::string> files_ = {{"m.gguf", "0123456789"}};
  // Sees every reply of both hosts before it is sent.
  std::function<void(const MockRequest&, MockReply&)> fault_ = [](auto&, auto&) {};
  std::vector<std::string> notices_;
  HubOptions options_;
  MockServer hub_{[this](auto& request) { return faulty(request, answer_hub(request)); }};
  MockServer storage_{[this](auto& request) { return faulty(request, answer_file(request)); }};

 private:
  MockReply faulty(const MockRequest& request, MockReply reply) const {
    fault_(request, reply);
    return reply;
  }

  std::string name_in(const MockRequest& request) const {
    std::string name = request.path.substr(request.path.find(commit_) + commit_.size() + 1);
    for (size_t at; (at = name.find("%20")) != std::string::npos;) name.replace(at, 3, 1, ' ');
    return name;
  }

  MockReply answer_file(const MockRequest& request) const {
    const std::string &content = files_.at(name_in(request)), range = request.header("Range");
    if (range.empty()) return {200, content};
    return {206, content.substr(std::stoi(range.substr(range.find('=') + 1)))};
  }

  MockReply answer_hub(const MockRequest& request) const {
    if (request.path == "/api/models/o/m/revision/main") {
      std::string siblings;
      for (const auto& file : files_) {
        siblings +=
            formatted(R"({}{{"rfilename": "{}"}})", siblings.empty() ? "" : ",", file.first);
      }
      return {200, formatted(R"({{"sha": "{}", "siblings": [{}]}})", commit_, siblings)};
    }
    if (request.path.starts_with("/api/resolve-cache/")) {
      MockReply reply = answer_file(request);
      reply.headers["ETag"] = formatted("W/\"{}\"", checksum(files_.at(name_in(request)), 40));
      return reply;
    }
    if (!request.path.starts_with("/o/m/resolve/" + commit_)) return {401};
    if (request.path.ends_with(".json")) {
      return {307, "moved", {{"Location", "/api/resolve-cache" + request.path}}};
    }
    const std::string& content = files_.at(name_in(request));
    return {302,
            "found",
            {{"Location", storage_.url() + request.path},
             {"X-Linked-Etag", formatted("\"{}\"", checksum(content))},
             {"X-Linked-Size", std::to_string(content.size())}}};
  }
};

}  // namespace llamarada::test
