// libFuzzer's entry points. tools/fuzz.sh sets the two variables.
#include <sanitizer/allocator_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "src/base/format.h"
#include "tests/formats/model_files.h"
#include "tests/fuzz/targets/targets.h"

namespace {

using namespace llamarada;  // NOLINT(google-build-using-namespace)

const test::FuzzTarget* target = nullptr;

}  // namespace

extern "C" {

int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const char* name = std::getenv("LLAMARADA_FUZZ_TARGET");
  target = &test::fuzz_target(name ? name : "");
  if (const char* corpus = std::getenv("LLAMARADA_FUZZ_CORPUS")) {
    for (int n = 0; const std::string& seed : target->seeds()) {
      test::write_file(formatted("{}/seed-{}", corpus, ++n), seed);
    }
  }
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  target->refusal({reinterpret_cast<const char*>(data), size});
  return 0;
}

// AddressSanitizer does not watch the ends of a mapping, so files and buffers go on the heap.
void* __real_mmap(void* address, size_t size, int access, int flags, int file, off_t offset);
int __real_munmap(void* address, size_t size);

void* __wrap_mmap(void* address, size_t size, int access, int flags, int file, off_t offset) {
  if (access & PROT_EXEC) return __real_mmap(address, size, access, flags, file, offset);
  void* copy = nullptr;
  if (posix_memalign(&copy, 64, size) != 0) return MAP_FAILED;
  if (flags & MAP_ANONYMOUS) return std::memset(copy, 0, size);
  if (pread(file, copy, size, offset) < 0) std::abort();
  return copy;
}

int __wrap_munmap(void* address, size_t size) {
  if (!__sanitizer_get_ownership(address)) return __real_munmap(address, size);
  std::free(address);
  return 0;
}
}
