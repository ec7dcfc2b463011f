#include <sys/resource.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <future>
#include <set>

#include "tests/hub/mock_hub.h"

namespace llamarada::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Hub : public MockHub {
 protected:
  fs::path blob() const { return folder() / "blobs" / checksum(files_.at("m.gguf")); }

  void leave_partial(std::string_view content) const {
    fs::create_directories(folder() / "blobs");
    std::ofstream(blob().string() + ".incomplete") << content;
  }

  void on_download(std::function<void(MockReply&)> fault) {
    fault_ = [fault = std::move(fault)](const MockRequest& request, MockReply& reply) {
      if (request.path.ends_with(".gguf") && reply.status < 300) fault(reply);
    };
  }

  std::vector<std::string> ranges_asked() {
    std::vector<std::string> ranges;
    for (const MockRequest& one : storage_.take_requests()) ranges.push_back(one.header("Range"));
    return ranges;
  }

  // The files of a fresh snapshot, after fetching `name`.
  std::set<std::string> files_fetched(const std::string& name) {
    fs::remove_all(options_.cache);
    fetch(name);
    const fs::path snapshot = folder() / "snapshots" / commit_;
    std::set<std::string> names;
    for (const auto& entry : fs::recursive_directory_iterator(snapshot)) {
      if (entry.is_regular_file()) names.insert(entry.path().lexically_relative(snapshot));
    }
    return names;
  }

  void offer(std::initializer_list<const char*> names) {
    files_.clear();
    for (const char* name : names) files_[name] = name;
  }
};

TEST_F(Hub, ChecksumsAreSha256AndGits) {
  EXPECT_EQ(checksum("abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  EXPECT_EQ(checksum("hello\n", 40), "ce013625030ba8dba906f756967f9e9ca394464a");
}

TEST_F(Hub, FillsTheStandardCacheAndReportsProgress) {
  std::string last;
  options_.on_progress = [&](const std::string& file, uint64_t done, uint64_t total) {
    last = formatted("{} {}/{}", file, done, total);
  };
  const fs::path model = fetch();
  EXPECT_EQ(model, folder() / "snapshots" / commit_ / "m.gguf");
  EXPECT_EQ(fs::read_symlink(model), "../../blobs" / blob().filename());
  EXPECT_EQ(read(model), "0123456789");
  EXPECT_EQ(read(folder() / "refs/main"), commit_);
  EXPECT_EQ(last, "m.gguf 10/10");
}

TEST_F(Hub, DownloadsOnlyWhatHasChanged) {
  fetch();
  storage_.take_requests();
  hub_.take_requests();
  fetch();
  EXPECT_EQ(hub_.take_requests().size(), 1);
  commit_ = std::string(40, 'b');
  EXPECT_EQ(fetch().parent_path().filename(), commit_);
  EXPECT_THAT(ranges_asked(), IsEmpty());
  commit_ = std::string(40, 'c');
  files_["m.gguf"] = "new";
  EXPECT_EQ(read(fetch()), "new");
}

TEST_F(Hub, TakesOnlyTheFilesOfAFolderThatAreRead) {
  offer({"README.md", "config.json", "model.safetensors", "onnx/model.onnx", "pytorch_model.bin",
         "tokenizer.json", "tokenizer.model", "added_tokens.json", "chat_template.jinja",
         "m.gguf"});
  files_["tokenizer_config.json"] = "";
  EXPECT_THAT(files_fetched("hf:o/m"),
              ElementsAre("added_tokens.json", "chat_template.jinja", "config.json",
                          "model.safetensors", "tokenizer.json", "tokenizer_config.json"));
  EXPECT_EQ(read(fetch() / "config.json"), "config.json");

  offer({"config.json", "a.safetensors", "b.safetensors", "consolidated.safetensors"});
  files_["model.safetensors.index.json"] =
      R"({"weight_map": {"x": "a.safetensors", "y": "b.safetensors", "z": "a.safetensors"}})";
  EXPECT_THAT(files_fetched("hf:o/m"), ElementsAre("a.safetensors", "b.safetensors", "config.json",
                                                   "model.safetensors.index.json"));
  EXPECT_EQ(read(fetch("hf:o/m:consolidated.safetensors")), "consolidated.safetensors");
}

TEST_F(Hub, ChoosesAmongGgufsAndBins) {
  offer({"m-F16.gguf", "m-BF16.gguf", "mmproj-F16.gguf", "mtp-m-F16.gguf",
         "q/m-Q8_0-00001-of-00002.gguf", "q/m-Q8_0-00002-of-00002.gguf", "tiny/a b.bin",
         "tiny/tok512.bin", "tokenizer.bin"});
  EXPECT_THAT(files_fetched("hf:o/m:m-BF16.gguf"), ElementsAre("m-BF16.gguf"));
  EXPECT_THAT(files_fetched("hf:o/m:f16"), ElementsAre("m-F16.gguf"));
  EXPECT_THAT(files_fetched("hf:o/m:Q8_0"), testing::SizeIs(2));
  EXPECT_EQ(read(fetch("hf:o/m:q/m-Q8_0-00002-of-00002.gguf")), "q/m-Q8_0-00001-of-00002.gguf");
  EXPECT_THAT(files_fetched("hf:o/m:tiny/a b.bin"), ElementsAre("tiny/a b.bin", "tiny/tok512.bin"));
  expect_error("hf:o/m", "one of m-BF16.gguf, m-F16.gguf, q/m-Q8_0-00001-of-00002.gguf");
  expect_error("hf:o/m:Q2_K", "has no Q2_K; choose from m-BF16.gguf");
  files_.erase("q/m-Q8_0-00002-of-00002.gguf");
  expect_error("hf:o/m:Q8_0", "lacks q/m-Q8_0-00002-of-00002.gguf");
  offer({"config.json", "pytorch_model.bin"});
  expect_error("hf:o/m", "no safetensors or GGUF");
}

TEST_F(Hub, TheTokenGoesToTheEndpointAlone) {
  options_.token = "made-up";
  fetch();
  const auto authorized = [](const char* value) {
    const auto header = [](const MockRequest& request) { return request.header("Authorization"); };
    return testing::AllOf(testing::Not(IsEmpty()), testing::Each(testing::ResultOf(header, value)));
  };
  EXPECT_THAT(hub_.take_requests(), authorized("Bearer made-up"));
  EXPECT_THAT(storage_.take_requests(), authorized(""));
  options_.token = "two\r\nlines";
  expect_error("hf:o/m", "set HF_TOKEN again");
}

TEST_F(Hub, ResumesBrokenTransfers) {
  leave_partial("01");
  on_download([](MockReply& reply) { reply.cut_after = 2; });
  EXPECT_EQ(read(fetch()), "0123456789");
  EXPECT_THAT(ranges_asked(), ElementsAre("bytes=2-", "bytes=4-", "bytes=6-", "bytes=8-"));
}

TEST_F(Hub, StartsAgainIfTheServerIgnoresRanges) {
  leave_partial("0123");
  on_download([](MockReply& reply) { reply = {200, "0123456789"}; });
  EXPECT_EQ(read(fetch()), "0123456789");
  EXPECT_THAT(ranges_asked(), ElementsAre("bytes=4-"));
}

TEST_F(Hub, DiscardsADamagedPartialFile) {
  for (const char* partial : {"xx", "0123456789 and more"}) {
    fs::remove_all(options_.cache);
    leave_partial(partial);
    EXPECT_EQ(read(fetch()), "0123456789");
  }
}

TEST_F(Hub, WrongContentNeverEntersTheCache) {
  on_download([](MockReply& reply) { reply.body[5] = 'x'; });
  expect_error("hf:o/m", "m.gguf does not match its checksum");
  on_download([](MockReply& reply) { reply.body += "x"; });
  expect_error("hf:o/m", "longer than the 10 bytes");
  EXPECT_FALSE(fs::exists(blob()));
  EXPECT_FALSE(fs::exists(folder() / "refs"));
  on_download([](MockReply&) {});
  EXPECT_EQ(read(fetch()), "0123456789");
}

TEST_F(Hub, RetriesABusyServerAFewTimes) {
  int failures = 4;
  on_download([&](MockReply& reply) {
    if (failures-- > 0) reply = {503, "busy"};
  });
  expect_error("hf:o/m", "HTTP 503");
  EXPECT_EQ(read(fetch()), "0123456789");
}

TEST_F(Hub, ACancelledDownloadKeepsItsBytes) {
  on_download([](MockReply& reply) { reply.cut_after = 7; });
  options_.on_progress = [](auto&&...) { fail("cancelled"); };
  expect_error("hf:o/m", "cancelled");
  EXPECT_EQ(read(blob().string() + ".incomplete"), "0123456");
}

TEST_F(Hub, TwoAtOnceDownloadOnce) {
  options_.on_notice = nullptr;
  auto other = std::async(std::launch::async, [&] { return fetch(); });
  EXPECT_EQ(read(fetch()), "0123456789");
  EXPECT_EQ(read(other.get()), "0123456789");
  EXPECT_EQ(ranges_asked().size(), 1);
}

TEST_F(Hub, WorksOfflineFromTheCache) {
  options_.offline = true;
  expect_error("hf:o/m", "unset HF_HUB_OFFLINE");
  EXPECT_THAT(hub_.take_requests(), IsEmpty());
  options_.offline = false;
  const fs::path model = fetch();

  fault_ = [](const MockRequest&, MockReply& reply) { reply.cut_after = 0; };
  EXPECT_EQ(fetch(), model);
  EXPECT_THAT(notices_, ElementsAre(HasSubstr("using the cached copy")));
  expect_error("hf:o/m:other.gguf", "check the network");

  hub_.take_requests();
  options_.offline = true;
  EXPECT_EQ(fetch(), model);
  EXPECT_THAT(hub_.take_requests(), IsEmpty());
  fs::remove(blob());
  expect_error("hf:o/m:m.gguf", "the offline copy of o/m has no m.gguf");
}

TEST_F(Hub, BadNamesAndAnswersAreRefused) {
  for (const char* name : {"hf:", "hf:m", "hf:o/", "hf:../m", "hf:o/m/x", "hf:o/m?x"}) {
    expect_error(name, "write hf:owner/name");
  }
  expect_error("hf:o/private", "HF_TOKEN");
  const auto expect_header_refused = [&](const char* name, const char* value, const char* cause) {
    fault_ = [=](const MockRequest&, MockReply& reply) { reply.headers[name] = value; };
    expect_error("hf:o/m", cause);
  };
  expect_header_refused("X-Linked-Etag", "../x", "no size and checksum");
  expect_header_refused("X-Linked-Size", "9000000000000000000", "make room");
  expect_header_refused("Location", "m.gguf", "redirects");
  fault_ = [](const MockRequest&, MockReply& reply) { reply.headers.erase("X-Linked-Size"); };
  expect_error("hf:o/m", "no size and checksum");
  files_["../x.gguf"] = "x";
  expect_error("hf:o/m", "outside the repository");
  commit_ = "..";
  expect_error("hf:o/m", "not a checksum");
}

TEST_F(Hub, AFullDiskIsNamedBeforeOrDuringADownload) {
  rlimit usual = {};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit seven_bytes = {7, usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &seven_bytes);
  expect_error("hf:o/m", "File too large");
  setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_EQ(read(blob().string() + ".incomplete"), "0123456");
  EXPECT_EQ(read(fetch()), "0123456789");

  fs::remove_all(options_.cache);
  fault_ = [room = fs::space(scratch_folder()).capacity](const MockRequest&, MockReply& reply) {
    if (reply.status == 302) reply.headers["X-Linked-Size"] = std::to_string(room + 1);
  };
  expect_error("hf:o/m", "free; make room");
}

TEST_F(Hub, ACacheThatCannotBeWrittenIsNamed) {
  std::ofstream(options_.cache) << "a file";
  expect_error("hf:o/m", "set HF_HOME");
}

// In a child process, whose environment can be replaced.
TEST(HubDeathTest, ReadsTheEnvironmentAsHuggingFaceDoes) {
  const auto describe = [](const std::map<const char*, std::string>& variables) {
    clearenv();
    for (const auto& [name, value] : variables) setenv(name, value.c_str(), 1);
    const HubOptions options = HubOptions::from_environment();
    fputs(formatted("{} {} [{}] {}", options.cache.string(), options.endpoint, options.token,
                    options.offline)
              .c_str(),
          stderr);
    _exit(0);
  };
  const auto expect = [&](const std::map<const char*, std::string>& variables, const char* text) {
    EXPECT_EXIT(describe(variables), testing::ExitedWithCode(0), HasSubstr(text));
  };
  const std::string home = scratch_folder();
  std::ofstream(home + "/token") << "\xEF\xBB\xBFsaved\r\n";
  expect({{"HOME", home}}, "/.cache/huggingface/hub https://huggingface.co [] false");
  expect({{"HOME", home}, {"XDG_CACHE_HOME", "~/x"}}, (home + "/x/huggingface/hub").c_str());
  expect({{"A", "$B"}, {"B", "b"}, {"HF_HOME", "$A/${B}x/$C/${B/$"}}, "$B/bx/$C/${B/$/hub");
  expect({{"HF_HOME", home}, {"HF_ENDPOINT", "e"}, {"HF_HUB_OFFLINE", "True"}},
         "/hub e [saved] true");
  expect({{"HF_HOME", home}, {"HF_HUB_CACHE", "c"}, {"HF_TOKEN", "given\n"}},
         "c https://huggingface.co [given]");
  expect({{"HUGGINGFACE_HUB_CACHE", "c"},
          {"HUGGING_FACE_HUB_TOKEN", "t"},
          {"TRANSFORMERS_OFFLINE", "1"}},
         "c https://huggingface.co [t] true");
}

}  // namespace
}  // namespace llamarada::test
