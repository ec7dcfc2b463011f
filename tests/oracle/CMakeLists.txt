add_executable(logits logits.cpp)
target_link_libraries(logits PRIVATE llamarada_formats)
target_compile_options(logits PRIVATE -O0)
set_target_properties(logits PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
