"""Tiny seeded embedding models, saved by sentence-transformers."""

from functools import cache

import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from tests.support import tiny

TEXTS = ["", "Hi", "Caf\xe9s, and 日本語!", *tiny.TEXT.split(". ")[:6], tiny.TEXT[:4000]]
#: Between them, they have every way to pool and to prompt.
FAMILIES = {
    "bert": {"pooling_mode": "mean", "include_prompt": False},
    "roberta": {"pooling_mode": "cls"},
    "distilbert": {"pooling_mode": "max"},
}


def word_pieces(texts, size, **normalizing):
    made = Tokenizer(models.WordPiece(unk_token="[UNK]", max_input_chars_per_word=20))
    made.normalizer = normalizers.BertNormalizer(**normalizing)
    made.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    special = ["[UNK]", "[PAD]", "[CLS]", "[SEP]"]
    trainer = trainers.WordPieceTrainer(
        vocab_size=size, special_tokens=special, show_progress=False
    )
    made.train_from_iterator(texts, trainer)
    made.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return made


@cache
def _definition():
    return word_pieces([tiny.TEXT], tiny.VOCAB).to_str()


def save(folder, family="bert"):
    """Returns the model as sentence-transformers runs it."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Normalize, Pooling, Transformer

    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"hidden_dim" if family == "distilbert" else "intermediate_size": 96}
    config = transformers.AutoConfig.for_model(
        family, vocab_size=tiny.VOCAB, max_position_embeddings=130, pad_token_id=1, **sizes
    )
    tiny.randomized(transformers.AutoModel.from_config(config)).save_pretrained(folder)
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(_definition()), pad_token="[PAD]", sep_token="[SEP]"
    ).save_pretrained(folder)
    modules = [Transformer(str(folder), max_seq_length=100), Pooling(64, **FAMILIES[family])]
    modules += [Normalize()] * (family == "bert")
    model = SentenceTransformer(modules=modules, prompts={"query": "Find this: "}, device="cpu")
    model.save(str(folder), create_model_card=False)
    return model
