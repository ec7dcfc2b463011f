#include "src/engine/draft.h"

#include <algorithm>
#include <cstdlib>

#include "src/base/error.h"
#include "src/formats/tokenizer.h"

namespace llamarada {
namespace {

constexpr std::string_view kRemedy = "choose a draft with the model's tokenizer";

// Only text is compared, as the models of one family give their spare ids different names.
void require_same_text(const Vocabulary& model, const Vocabulary& draft) {
  const auto agree = [](const Piece& a, const Piece& b) {
    return a.kind != PieceKind::kNormal || b.kind != PieceKind::kNormal || a.text == b.text;
  };
  const auto [ours, theirs] = std::ranges::mismatch(model.pieces, draft.pieces, agree);
  if (ours == model.pieces.end() || theirs == draft.pieces.end()) return;
  fail("the draft's vocabulary differs from the model's, first at token {}; {}",
       ours - model.pieces.begin(), kRemedy);
}

}  // namespace

std::filesystem::path locate_draft(Source source) {
  source.model = source.draft;
  return source.model.empty() ? std::filesystem::path() : locate(source);
}

Checkpoint open_draft(const Source& source, const std::filesystem::path& path,
                      std::optional<WeightType> weights, int vocab_size,
                      const Vocabulary* vocabulary) {
  CheckpointOptions options;
  options.weights = weights;
  Checkpoint draft = load_checkpoint(path, options);

  const int draft_size = draft.model.config.vocab_size;
  if (std::abs(draft_size - vocab_size) > kMaxVocabularyPadding) {
    fail("the draft has a vocabulary of {} tokens and the model one of {}; {}", draft_size,
         vocab_size, kRemedy);
  }
  // What lies beside a .bin may be any model's, and then -z speaks for both.
  const bool is_replaced = draft.format == CheckpointFormat::kBin && !source.tokenizer.empty();
  if (vocabulary != nullptr && !draft.tokenizer.empty() && !is_replaced) {
    require_same_text(*vocabulary, read_vocabulary(draft.tokenizer));
  }
  for (const std::string& note : draft.notes) source.notice("the draft: " + note);
  return draft;
}

}  // namespace llamarada
