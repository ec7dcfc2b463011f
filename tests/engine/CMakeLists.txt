llamarada_test(engine llamarada_engine)

add_executable(acceptance driver/acceptance.cpp)
target_link_libraries(acceptance PRIVATE llamarada_engine)
target_compile_options(acceptance PRIVATE -O0)
set_target_properties(acceptance PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
