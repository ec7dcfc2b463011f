llamarada_test(cpu llamarada_models)

add_executable(dequantise driver/dequantise.cpp)
target_link_libraries(dequantise PRIVATE llamarada_formats)
target_compile_options(dequantise PRIVATE -O0)
set_target_properties(dequantise PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
