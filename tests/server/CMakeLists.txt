llamarada_test(server llamarada_server)

add_executable(simulated_device driver/simulated_device.cpp ../engine/fake_backend.cpp)
target_link_libraries(simulated_device PRIVATE llamarada_cli)
set_target_properties(simulated_device PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                  "${PROJECT_BINARY_DIR}/tests")
