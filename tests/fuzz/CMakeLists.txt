llamarada_library(fuzz_targets DIRS tests/fuzz/targets LINK llamarada_formats
                  llamarada_test_support)
target_sources(llamarada_fuzz_targets PRIVATE ../formats/model_files.cpp)
llamarada_test(fuzz llamarada_fuzz_targets)

# Set by tools/fuzz.sh, with the compiler and the sanitizers that go with it.
if(LLAMARADA_FUZZER)
  add_executable(fuzzer driver/fuzzer.cpp)
  target_link_libraries(fuzzer PRIVATE llamarada_fuzz_targets)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer LINKER:--wrap=mmap,--wrap=munmap)
  set_target_properties(fuzzer PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
endif()
