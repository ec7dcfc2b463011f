llamarada_library(models DIRS models models/cpu models/no_cuda LINK llamarada_cpu_kernels)
