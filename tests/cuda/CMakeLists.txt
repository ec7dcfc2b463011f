if(LLAMARADA_CUDA)
  llamarada_test(cuda llamarada_formats)
  set_source_files_properties(gpu_test.cpp PROPERTIES COMPILE_OPTIONS -O1) # converts large arrays
endif()
