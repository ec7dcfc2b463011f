llamarada_library(engine DIRS src/engine LINK llamarada_formats llamarada_hub)
