"""The kinds of dataset that the tests go through, and what is in them."""

import json
from pathlib import Path

from tests.support import table_of, texts, tokenizer

_CHAT = {"chat_template": Path(__file__).with_name("turns.jinja")}
_PAD = {"pad_token": "<|endoftext|>"}
_PAIR = {"tokenizer": tokenizer("roberta"), "field": "question", "pair_field": "text"}

KINDS = {
    "plain": {},
    "ended": {"eos": True},
    "windows": {"max_length": 32},
    "overlapping": {"max_length": 32, "stride": 8, "pad": True, **_PAD},
    "padded": {"max_length": 48, "truncate": True, "pad": True, **_PAD},
    "packed": {"pack": 64},
    "packed-bare": {"pack": 64, "eos": False},
    "packed-pad": {"pack": 64, "tail": "pad", **_PAD},
    "packed-drop": {"pack": 64, "tail": "drop"},
    "packed-truncated": {"pack": 64, "truncate": True},
    "fit": {"pack": 64, "pack_mode": "fit"},
    "datasets": {"pack": 64, "layout": "datasets"},
    "compressed": {"eos": True, "compress": "zstd"},
    "datasets-compressed": {"max_length": 32, "layout": "datasets", "compress": "zstd"},
    "kept": {"keep": "id,tags,score"},
    "pairs": _PAIR,
    "answers": _PAIR | {"max_length": 64, "stride": 8, "pad": True, "answers_field": "answers", "offsets": True},
    "chat": _CHAT,
    "chat-packed": _CHAT | {"pack": 512},
}
TEXTS = texts(200)


def records():
    return [
        {
            "text": text,
            "question": f"which {number}?",
            "answers": {"text": [text.split()[0]], "answer_start": [0]},
            "messages": [{"role": "user", "content": text}, {"role": "assistant", "content": f"reply {number}"}],
            "id": f"id-{number}",
            "tags": ["a"] * (number % 3),
            "score": number / 4 if number % 5 else None,
        }
        for number, text in enumerate(TEXTS)
    ]


def rows_of(out):
    return table_of(out).to_pylist()


def samples_of(rows, name="input_ids"):
    """Each sample's tokens, by its id, from rows of any kind in their stored order."""
    samples = {}
    for row in rows:
        values = row[name][: sum(row["attention_mask"])] if "attention_mask" in row else row[name]
        stretches = zip(row["sample_ids"], row["seq_lengths"], strict=True) if "sample_ids" in row else None
        for sample_id, length in stretches or [(row["sample_id"], len(values))]:
            samples.setdefault(sample_id, []).extend(values[:length])
            values = values[length:]
    return dict(sorted(samples.items()))


def wide_tokenizer(folder):
    """The word wN has id N, up to 69,999."""
    model = {"type": "WordPiece", "unk_token": "w0", "continuing_subword_prefix": "##", "max_input_chars_per_word": 99}
    document = dict.fromkeys(("truncation", "padding", "normalizer", "post_processor", "decoder"))
    document |= {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "WhitespaceSplit"}}
    path = folder / "wide.json"
    path.write_text(json.dumps(document | {"model": model | {"vocab": {f"w{n}": n for n in range(70_000)}}}))
    return path
