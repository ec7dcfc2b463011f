#include "tests/support/data.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>

#include "src/base/error.h"

namespace llamarada::test {
namespace fs = std::filesystem;

bool under_ci() { return std::getenv("CI") != nullptr; }

fs::path data_folder() {
  const char* chosen = std::getenv("LLAMARADA_TEST_DATA");
  return chosen ? chosen : fs::path(LLAMARADA_SOURCE_DIR).parent_path() / "shared" / "data";
}

fs::path data_file(const std::string& name) {
  fs::path plain = data_folder() / name;
  if (fs::exists(plain)) return plain;
  fs::path unpacked = scratch_folder() / "data" / name;
  if (fs::exists(unpacked)) return unpacked;
  fs::create_directories(unpacked.parent_path());

  std::string program = "xz", flags = "-dc", packed = plain.string() + ".xz";
  char* const arguments[] = {program.data(), flags.data(), packed.data(), nullptr};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, unpacked.c_str(), O_WRONLY | O_CREAT,
                                   0600);
  pid_t child = 0;
  int status = posix_spawnp(&child, "xz", &actions, nullptr, arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  if (status == 0) waitpid(child, &status, 0);
  if (status != 0) fail("xz could not unpack {}", packed);
  return unpacked;
}

const fs::path& scratch_folder() {
  struct Folder {
    fs::path path;
    Folder() {
      std::string name = fs::temp_directory_path() / "llamarada-test-XXXXXX";
      if (mkdtemp(name.data()) == nullptr) fail("cannot make {}", name);
      path = name;
    }
    ~Folder() {
      std::error_code ignored;
      fs::remove_all(path, ignored);
    }
  };
  static const Folder folder;
  return folder.path;
}

}  // namespace llamarada::test
