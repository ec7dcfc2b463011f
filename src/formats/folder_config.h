// A Hugging Face folder's config.json, as transformers 4 and 5 write it.
#pragma once

#include "src/formats/json_view.h"
#include "src/formats/model_file.h"

namespace llamarada {

// Sets the model's family, config, ropes and end tokens. Fails on a setting that it does not know.
void read_folder_config(const JsonView& root, ModelFile& model);

}  // namespace llamarada
