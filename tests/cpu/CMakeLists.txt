llamarada_test(cpu llamarada_models)
