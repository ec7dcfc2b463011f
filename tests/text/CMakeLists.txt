llamarada_test(text llamarada_formats llamarada_text)

add_executable(encode_lines driver/encode_lines.cpp)
target_link_libraries(encode_lines PRIVATE llamarada_formats llamarada_text)
set_target_properties(encode_lines PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                              "${PROJECT_BINARY_DIR}/tests")
