"""Tokenizers of many constructions, made by editing the tiny ones, and text that is hard to cut."""

import base64
import json
import random
from functools import cache
from pathlib import Path

import numpy as np

from streamtok.encode.encoder import Encoder
from streamtok.encode.memo.costs import Pace
from streamtok.encode.spec import locate
from streamtok.ragged import Ragged

TINY = Path(__file__).parent.parent / "tokenizers"
NAMES = sorted(path.name for path in TINY.iterdir())

QWEN = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
POSSESSIVE = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+"
)
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LEAD, SUFFIX = r"[^\r\n\p{L}\p{N}]?", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
O200K = (
    f"{LEAD}{UPPER}*{LOWER}+{SUFFIX}|{LEAD}{UPPER}+{LOWER}*{SUFFIX}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
DEEPSEEK = (
    r"\p{N}{1,3}",
    "[一-龥\u3040-ゟ゠-ヿ]+",
    r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
)
CODER = (r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", r"\s+$")
CLIP = r"'s|'t|'re|'ve|'m|'ll|'d|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+"


def kind(name, **settings):
    return {"type": name, **settings}


def precompiled(rules):
    """SentencePiece's normalizer: a double-array trie, here with a block of 256 units for each node."""
    keys = {key.encode(): text.encode() + b"\0" for key, text in rules.items()}
    nodes = sorted({key[:size] for key in keys for size in range(len(key) + 1)})
    blocks = {node: 256 * number for number, node in enumerate(nodes, 1)}
    units, texts = np.zeros(256 * (len(nodes) + 1), "<u4"), b""
    for node, block in blocks.items():
        place, label = (blocks[node[:-1]] ^ node[-1], node[-1]) if node else (0, 0)
        units[place] = (place ^ block) << 10 | (node in keys) << 8 | label
        if node in keys:
            units[block], texts = 1 << 31 | len(texts), texts + keys[node]
    blob = units.nbytes.to_bytes(4, "little") + units.tobytes() + texts
    return kind("Precompiled", precompiled_charsmap=base64.b64encode(blob).decode())


def split(regex, behavior="Isolated", invert=False):
    return kind("Split", pattern={"Regex": regex}, behavior=behavior, invert=invert)


def bytes_after(*steps, regex=False, prefix=False):
    last = kind("ByteLevel", add_prefix_space=prefix, trim_offsets=True, use_regex=regex)
    return kind("Sequence", pretokenizers=[*steps, last]) if steps else last


def normalizers(*steps):
    return kind("Sequence", normalizers=[kind(step) if isinstance(step, str) else step for step in steps])


def replace(content, **pattern):
    return kind("Replace", pattern=pattern, content=content)


def metaspace(scheme, split):
    return kind("Metaspace", replacement="▁", prepend_scheme=scheme, split=split)


def added(*contents, **options):
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    return [flags | options | {"content": content} for content in contents]


STRIPPING = added("<l>", lstrip=True) + added("<r>", rstrip=True, special=True) + added("tok", single_word=True)
SPACE_TO_MARK = replace("▁", String=" ")

# name: (the tiny tokenizer that it starts from, what is changed)
VARIANTS = {name: (name, {}) for name in NAMES} | {
    "prefix-space": ("roberta", {"pre_tokenizer": bytes_after(regex=True, prefix=True), "added": STRIPPING}),
    "pythia": ("bytelevel", {"normalizer": kind("NFC"), "added": added("    ", "   ", "  ", normalized=True)}),
    "digits": ("bytelevel", {"pre_tokenizer": bytes_after(kind("Digits", individual_digits=True), regex=True)}),
    "qwen": ("bytelevel", {"normalizer": kind("NFC"), "pre_tokenizer": bytes_after(split(QWEN)), "added": STRIPPING}),
    "possessive": ("llama3", {"pre_tokenizer": bytes_after(split(POSSESSIVE))}),
    "o200k": ("llama3", {"pre_tokenizer": bytes_after(split(O200K))}),
    "digit-groups": ("bytelevel", {"pre_tokenizer": bytes_after(split(r"\d{1,3}(?=(?:\d{3})*\b)"), split(O200K))}),
    "added-emoji": ("wordpiece", {"added": added("🙂", "cafe\u0301", "नमस्", normalized=True)}),
    "added-newline": ("unigram", {"added": added("\n", "🙂", normalized=True)}),
    "deepseek": ("bytelevel", {"pre_tokenizer": bytes_after(*map(split, DEEPSEEK)), "added": added("<｜a▁b｜>")}),
    "coder": ("bytelevel", {"pre_tokenizer": bytes_after(*map(split, CODER), kind("Digits", individual_digits=False))}),
    "bloom": ("bytelevel", {"pre_tokenizer": bytes_after(split(r" ?[^(\s|[.,!?…。，、।۔،])]+"))}),
    "punctuation": (
        "bytelevel",
        {"pre_tokenizer": bytes_after(kind("Punctuation", behavior="Contiguous"), regex=True)},
    ),
    "no-regex": ("bytelevel", {"pre_tokenizer": bytes_after()}),
    "clip": (
        "bytelevel",
        {
            "normalizer": normalizers("NFC", replace(" ", Regex=r"\s+"), "Lowercase"),
            "pre_tokenizer": bytes_after(split(CLIP, "Removed", invert=True), regex=True),
        },
    ),
    "gemma": (
        "sentencepiece",
        {
            "normalizer": SPACE_TO_MARK,
            "pre_tokenizer": kind("Split", pattern={"String": " "}, behavior="MergedWithPrevious", invert=False),
            "added": added("\n", "\n\n", "▁▁▁", "<table>"),
        },
    ),
    "phi": ("sentencepiece-legacy", {"added": STRIPPING + added("river", "<n>", normalized=True)}),
    "always": ("sentencepiece", {"pre_tokenizer": metaspace("always", True), "added": STRIPPING}),
    "no-fallback": ("sentencepiece", {"normalizer": kind("NFKC"), "model": {"byte_fallback": False}}),
    "cased": (
        "wordpiece",
        {
            "normalizer": kind(
                "BertNormalizer", clean_text=True, handle_chinese_chars=False, strip_accents=None, lowercase=False
            ),
            "added": added("a-b", "世界", normalized=True),
        },
    ),
    "whitespace": (
        "wordpiece",
        {"normalizer": normalizers("NFD", "StripAccents"), "pre_tokenizer": kind("Whitespace")},
    ),
    "albert": (
        "unigram",
        {"normalizer": normalizers(replace('"', String="``"), "NFKD", "StripAccents", "Lowercase", "Nmt")},
    ),
    "precompiled": (
        "unigram",
        {
            "normalizer": precompiled(
                dict.fromkeys("\xa0\t\n\r", " ") | {"²": "2", "＜": "<", "\x01": "", "e\u0301": "é"}
            )
        },
    ),
    "plain-unknown": ("unigram", {"special": {"<unk>": False}}),
    "collapsing": (
        "unigram",
        {
            "normalizer": normalizers(
                "NFKC", kind("Strip", strip_left=False, strip_right=True), replace("▁", Regex=" {2,}")
            ),
            "pre_tokenizer": metaspace("always", True),
        },
    ),
    "stripping": (
        "unigram",
        {"normalizer": kind("Strip", strip_left=True, strip_right=True), "pre_tokenizer": metaspace("first", True)},
    ),
}


def write(folder, base, changes):
    document = json.loads((TINY / base / "tokenizer.json").read_bytes())
    changes = dict(changes)
    document["model"] |= changes.pop("model", {})
    vocab = document["model"]["vocab"]
    ids = dict(vocab) if isinstance(vocab, dict) else {token: id_ for id_, (token, _) in enumerate(vocab)}
    for token in changes.pop("added", []):
        document["added_tokens"].append(token | {"id": ids.setdefault(token["content"], len(ids))})
    special = changes.pop("special", {})
    for token in document["added_tokens"]:
        token["special"] = special.get(token["content"], token["special"])
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(document | changes))
    return str(folder)


@cache
def tiny(name, literal=False):
    return Encoder(locate(str(TINY / name)), literal=literal)


FRAGMENTS = [
    *"the of river random text token tok HI World a b x I it's we'll they're 'S 'LL ' '' `` a-b ſ K Σ ΑΣ İ ß".split(),  # noqa: SIM905
    *"0 1 12 2024 1234567 ٣ ² ½ Ⅷ ① . , ... -> ); _ - / < > | [ ] <| </ = ! ? … ， 。 « ▁ ▁▁ ¨ ™ ﬁ ﷺ ＜/s＞".split(),  # noqa: SIM905
    *"привет мир café 你好 世界 中文 的 是 龘 こんにちは ｶ ﾞ 한국어 가 ㄱ ㅏ नम स् ते ก ำ 🙂 𠀀 𝐚 🇫 🇷".split(),  # noqa: SIM905
    *[" "] * 24,
    *("  ", "   ", "     ", "\n", "\n", "\n\n", "\r", "\r\n", "\t", "\t\t", " \n", "\n    ", "\v", "\x1c", "\x85"),
    *("\xa0", "\u2003", "\u2028", "\u3000", "\u180e", "\u200b", "\u200d", "\ufeff", "\ufffd", "\0", "\x01", "\x7f"),
    *("\u0301", "\u0301", "\u0323", "\u0338", "\ufe0f", "\u0600", "\u1100", "\u1161", "\u11a8", "\uffff", "\U0010ffff"),
]


def hard_texts(spec, count, seed, longest=12):
    """Short texts of whitespace runs, marks, scripts and added tokens, whole and broken, in every order."""
    rng = random.Random(seed)
    tokens = [token["content"] for token in spec.document()["added_tokens"]]
    tokens = rng.choices(tokens, k=12) + tokens[-4:] if tokens else []
    fragments = FRAGMENTS + tokens + [token[: len(token) // 2] for token in tokens[:3]]

    def fragment():
        return rng.choice(fragments) if rng.random() < 0.97 else chr(rng.choice([rng.randrange(0xD800), 0xFF21]))

    return ["".join(fragment() for _ in range(rng.randrange(longest))) for _ in range(count)]


def all_cuts(cuts, data):
    return [cut for found in cuts.scan(data) for cut in found.tolist()]


def wrong_cuts(encoder, texts):
    """How many cuts there are, and those at which the two sides do not give the ids of the whole."""
    sides = [(data[:cut], data[cut:]) for data in map(str.encode, texts) for cut in all_cuts(encoder.cuts, data)]
    sides = [(left.decode(), right.decode()) for left, right in sides]

    @cache
    def whole(text):
        return encoder.engine.encode_whole(text, special_tokens=False)

    def rest(text):
        anchor = encoder.cuts.anchor(text)
        return whole(anchor + text)[len(whole(anchor)) :]

    return len(sides), [(left, right) for left, right in sides if whole(left) + rest(right) != whole(left + right)]


def wrong_texts(encoder, texts):
    """The texts for which the encoder does not give what the engine gives alone."""
    ids = encoder.encode(Ragged.from_strings(texts)).ids
    assert len(ids) == len(texts)
    whole = encoder.engine.encode_whole
    return [text for index, text in enumerate(texts) if ids[index].tolist() != whole(text, special_tokens=False)]


def configured(encoder, *, work_bytes=8 << 20, memo_bytes=0):
    """The encoder with an empty memo that never rests, however poor its hit rate."""
    encoder.configure(work_bytes=work_bytes, memo_bytes=0)
    encoder.configure(work_bytes=work_bytes, memo_bytes=memo_bytes)
    if memo_bytes:
        encoder._governor._pace = Pace(engine_byte=1, miss=0, memo_byte=0, piece=0)
    return encoder


def chinese(size, seed, marks=""):
    """Text without a space, in which some runs can be spelled in several equally good ways."""
    rng = random.Random(seed)
    words = [*"你好 世界 中文 文本 我们 的 是 在 一 人 大学 国家 发展 龘 哈哈哈".split(), *marks]  # noqa: SIM905
    words += ["0" * rng.randrange(2, 9) for _ in range(2)] if marks else []
    return "".join(rng.choices(words, k=size))
