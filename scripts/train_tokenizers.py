"""Train the tiny tokenizers of tests/tokenizers, one for each family, on generated text. Needs tokenizers 0.23."""

import json
import random
from array import array
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

FOLDER = Path(__file__).parent.parent / "tests" / "tokenizers"
LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
WORDS = """the of and to in a is that it was for on with as they be at one have this from by but what some we can out
other were all there when up use your how said each she which do their time if will way about many then them would
write like so these her long make thing see him two has look more day could go come did number sound no most people
my over know water than call first who may down side been now find random text token sample question answer context
river mountain window garden memory worker shard hello world line file user assistant system it's don't we'll they're
café naïve über привет мир слово текст 你好 世界 中文 文本 我们 的 是 在 こんにちは 한국어 문장""".split()  # noqa: SIM905
GAPS = [" "] * 30 + [", ", ". ", ".\n", "\n\n", "  ", "\n    ", "\t", ": ", " (", ") ", "-", "_", "? ", "，", "。", ""]
ASCII = [chr(code) for code in range(33, 127)]


def sentences():
    rng = random.Random(0)
    for _ in range(3000):
        words = [rng.choice(WORDS) if rng.random() < 0.95 else str(rng.randrange(2100)) for _ in range(12)]
        yield "".join((word.title() if rng.random() < 0.1 else word) + rng.choice(GAPS) for word in words)


def trained(model, trainer, **parts):
    tokenizer = Tokenizer(model)
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    tokenizer.train_from_iterator(sentences(), trainer)
    return tokenizer


def template(tokenizer, single, pair):
    used = [(text, id_) for text, id_ in sorted(tokenizer.get_vocab().items()) if text in pair.split()]
    tokenizer.post_processor = processors.TemplateProcessing(single=single, pair=pair, special_tokens=used)
    return json.loads(tokenizer.to_str())


def byte_level(specials, pre_tokenizer=None, **options):
    trainer = trainers.BpeTrainer(
        vocab_size=900, special_tokens=specials, initial_alphabet=pre.ByteLevel.alphabet(), show_progress=False
    )
    pre_tokenizer = pre_tokenizer or pre.ByteLevel(add_prefix_space=False)
    return trained(models.BPE(**options), trainer, pre_tokenizer=pre_tokenizer, decoder=decoders.ByteLevel())


def gpt2():
    return json.loads(byte_level(["<|endoftext|>"]).to_str()), {"eos_token": "<|endoftext|>"}


def roberta():
    tokenizer = byte_level(["<s>", "<pad>", "</s>", "<unk>", AddedToken("<mask>", lstrip=True, special=True)])
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    return json.loads(tokenizer.to_str()), {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}


def llama3():
    bos, eos = "<|begin_of_text|>", "<|end_of_text|>"
    split = [pre.Split(Regex(LLAMA3_PATTERN), "isolated"), pre.ByteLevel(add_prefix_space=False, use_regex=False)]
    tokenizer = byte_level([bos, eos, "<|eot_id|>"], pre.Sequence(split), ignore_merges=True)
    document = template(tokenizer, f"{bos} $A", f"{bos} $A {bos}:1 $B:1")
    vocab = document["model"]["vocab"]
    vocab.update({token: id_ + 70_000 for token, id_ in vocab.items() if id_ >= 600})  # ids that need int32
    return document, {"bos_token": bos, "eos_token": eos}


def sentencepiece():
    specials = ["<unk>", "<s>", "</s>"]
    byte_tokens = [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = trainers.BpeTrainer(
        vocab_size=1000, special_tokens=specials + byte_tokens, initial_alphabet=ASCII, show_progress=False
    )
    # As in SentencePiece, words are learnt apart, runs of spaces are tokens, and line breaks fall back to bytes.
    words = [pre.Metaspace(prepend_scheme="first"), pre.Split(Regex(r"[\n\t]"), "removed")]
    model = models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    tokenizer = trained(model, trainer, pre_tokenizer=pre.Sequence(words))
    tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme="first", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    document = template(tokenizer, "<s> $A", "<s> $A <s>:1 $B:1")
    document["added_tokens"] = document["added_tokens"][: len(specials)]
    for run in ("▁", "▁▁"):
        document["model"]["vocab"][run * 2] = len(document["model"]["vocab"])
        document["model"]["merges"].append([run, run])
    return document, {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}


def sentencepiece_legacy():
    document, config = sentencepiece()
    steps = [{"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]
    document |= {"normalizer": {"type": "Sequence", "normalizers": steps}, "pre_tokenizer": None}
    for token in document["added_tokens"]:
        token["normalized"] = True
    return document, config


def wordpiece():
    specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    tokenizer = trained(
        models.WordPiece(unk_token="[UNK]"),
        trainers.WordPieceTrainer(vocab_size=700, special_tokens=specials, initial_alphabet=ASCII, show_progress=False),
        normalizer=normalizers.BertNormalizer(),
        pre_tokenizer=pre.BertPreTokenizer(),
        decoder=decoders.WordPiece(),
    )
    config = {f"{token[1:-1].lower()}_token": token for token in specials}
    return template(tokenizer, "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1"), config


def unigram():
    specials = ["<pad>", "</s>", "<unk>"]
    trainer = trainers.UnigramTrainer(
        vocab_size=600, special_tokens=specials, unk_token="<unk>", initial_alphabet=ASCII, show_progress=False
    )
    tokenizer = trained(
        models.Unigram(),
        trainer,
        normalizer=normalizers.NFKC(),
        pre_tokenizer=pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace()]),
        decoder=decoders.Metaspace(),
    )
    config = {"eos_token": "</s>", "pad_token": "<pad>", "unk_token": "<unk>"}
    document = template(tokenizer, "$A </s>", "$A </s> $B </s>")
    for entry in document["model"]["vocab"]:
        entry[1] = array("f", [entry[1]])[0]  # SentencePiece keeps scores in 32 bits
    return document, config


FAMILIES = {
    "bytelevel": gpt2,
    "roberta": roberta,
    "llama3": llama3,
    "sentencepiece": sentencepiece,
    "sentencepiece-legacy": sentencepiece_legacy,
    "wordpiece": wordpiece,
    "unigram": unigram,
}

if __name__ == "__main__":
    for name, build in FAMILIES.items():
        (FOLDER / name).mkdir(parents=True, exist_ok=True)
        for file, content in zip(("tokenizer.json", "tokenizer_config.json"), build(), strict=True):
            text = json.dumps(content, ensure_ascii=False, separators=(",", ":"))
            (FOLDER / name / file).write_text(text + "\n", encoding="utf-8")
