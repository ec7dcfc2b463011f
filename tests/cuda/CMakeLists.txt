if(LLAMARADA_CUDA)
  llamarada_test(cuda llamarada_models)
endif()
