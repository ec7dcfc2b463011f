// dequantise FILE.gguf: writes every tensor to stdout as float32, in the order of their names.
#include <cstdio>
#include <vector>

#include "kernels/cpu/convert.h"
#include "src/formats/gguf_file.h"

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const llamarada::GgufFile file(argv[1]);
  for (const auto& [name, tensor] : file.tensors()) {
    std::vector<float> values(tensor.cols);
    for (int64_t row = 0; row < tensor.rows; ++row) {
      llamarada::cpu::decode_row(tensor, row, values.data());
      std::fwrite(values.data(), sizeof(float), values.size(), stdout);
    }
  }
}
