llamarada_library(engine DIRS src/engine LINK llamarada_formats llamarada_text llamarada_models
                  $<TARGET_NAME_IF_EXISTS:llamarada_hub>)
