if(LLAMARADA_CUDA)
  llamarada_library(models DIRS models models/cpu models/cuda LINK llamarada_cpu_kernels
                    llamarada_cuda_kernels Threads::Threads)
else()
  llamarada_library(models DIRS models models/cpu models/no_cuda LINK llamarada_cpu_kernels)
endif()
