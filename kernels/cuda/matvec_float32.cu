#include "kernels/cuda/matvec.cuh"

template void llamarada::cuda::launch_matvec<float, 8>(const Gpu&, const MatvecPlan&);
