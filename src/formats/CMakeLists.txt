find_package(nlohmann_json REQUIRED)
llamarada_library(formats DIRS src/formats LINK llamarada_models
                  llamarada_text nlohmann_json::nlohmann_json)
