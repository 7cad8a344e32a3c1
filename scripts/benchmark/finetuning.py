"""Extractive QA and chat, beside `datasets.map` doing the same job. As a script, this file is that peer."""

from __future__ import annotations

import json
import random
import sys
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from scripts.benchmark.harness import Bench

INPUT_BYTES = 200_000_000
MAX_LENGTH, STRIDE = 384, 128
QA = ["--field", "question", "--pair-field", "context", "--answers-field", "answers", "--keep", "id", "--offsets"]
QA += ["--max-length", str(MAX_LENGTH), "--stride", str(STRIDE), "--pad"]

Record = dict[str, Any]


def run(bench: Bench) -> None:
    from scripts.benchmark.harness import megabytes, row, table

    table("Job", "Input, MB", "streamtok, MB/s", "Peak, MiB", "datasets.map, MB/s", "Times as fast")
    for job, records, tokenizer, options in (("qa", questions, "roberta", QA), ("chat", chats, "smollm", ["--chat"])):
        if not bench.wants(job):
            continue
        path = _written(bench, job, records)
        ours = bench.convert([path], tokenizer, *options, "--memory", "256M")
        peer = [bench.python("transformers"), "-P", __file__, job, bench.tokenizer(tokenizer).parent, bench.out, path]
        size, (seconds,), (peer_seconds,) = megabytes([path]), bench.seconds(ours), bench.seconds(peer, repeats=1)
        row(job, size, size / seconds, bench.peak_mib(ours), size / peer_seconds, peer_seconds / seconds)


def paragraphs(bench: Bench) -> Iterator[str]:
    while True:
        for text in bench.texts("corpus/prose*"):
            yield from (line for line in text.split("\n") if len(line) > 80 and line == line.strip())


def questions(source: Iterator[str], rng: random.Random) -> Iterator[Record]:
    """Passages of about SQuAD's length, each with a question made of its words and an answer from it."""
    for number, context in enumerate(source):
        while len(context) < 500:
            context += " " + next(source)
        words = context.split(" ")
        at = rng.randrange(len(words))
        answers = {"text": [" ".join(words[at : at + 3])], "answer_start": [sum(map(len, words[:at])) + at]}
        question = " ".join(rng.choices(words, k=10))[:80] + "?"
        yield {"id": f"{number:024x}", "question": question, "context": context, "answers": answers}


def chats(source: Iterator[str], rng: random.Random) -> Iterator[Record]:
    """One to three exchanges: the start of a paragraph as the request, the next one as the reply."""
    while True:
        messages = []
        for _ in range(rng.choice((1, 1, 2, 3))):
            request, reply = islice(source, 2)
            messages += [{"role": "user", "content": request[:200].strip()}, {"role": "assistant", "content": reply}]
        yield {"messages": messages}


def _written(bench: Bench, job: str, records: Callable[..., Iterator[Record]]) -> Path:
    path = bench.scratch / f"{job}.jsonl"
    if not path.exists():
        with path.open("wb") as file:
            for record in records(paragraphs(bench), random.Random(0)):
                file.write(json.dumps(record, ensure_ascii=False).encode() + b"\n")
                if file.tell() >= INPUT_BYTES:
                    break
    return path


def _peer_qa(batch: Record, tokenizer: Any) -> Record:
    window = {"max_length": MAX_LENGTH, "stride": STRIDE, "truncation": "only_second", "padding": "max_length"}
    wanted = {"return_overflowing_tokens": True, "return_offsets_mapping": True, "return_token_type_ids": True}
    rows = tokenizer(batch["question"], batch["context"], **window, **wanted)
    samples = rows.pop("overflow_to_sample_mapping")
    starts, ends = [], []
    for index, sample in enumerate(samples):
        answer = batch["answers"][sample]
        start, text = answer["answer_start"][0], answer["text"][0]
        found = [rows.char_to_token(index, at, sequence_index=1) for at in (start, max(start + len(text) - 1, 0))]
        first, last = (0, 0) if None in found else found
        starts.append(first)
        ends.append(last)
    return {**rows, "start_positions": starts, "end_positions": ends, "id": [batch["id"][each] for each in samples]}


def _peer_chat(batch: Record, tokenizer: Any) -> Record:
    """The quickest way there: a batch at a time, with a template that marks the assistant's turns."""
    rows = tokenizer.apply_chat_template(batch["messages"], return_dict=True, return_assistant_tokens_mask=True)
    pairs = zip(rows["input_ids"], rows["assistant_masks"], strict=True)
    labels = [[id_ if trained else -100 for id_, trained in zip(*pair, strict=True)] for pair in pairs]
    return {"input_ids": rows["input_ids"], "labels": labels}


_MARKED_CHATML = (
    "{{ '<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\n' }}"
    "{% for message in messages %}{{ '<|im_start|>' + message['role'] + '\n' }}{% if message['role'] == 'assistant' %}"
    "{% generation %}{{ message['content'] + '<|im_end|>' }}{% endgeneration %}"
    "{% else %}{{ message['content'] + '<|im_end|>' }}{% endif %}{{ '\n' }}{% endfor %}"
)


def _peer(job: str, folder: str, out: str, path: str) -> None:
    import datasets
    from transformers import AutoTokenizer

    datasets.disable_progress_bars()
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.chat_template = _MARKED_CHATML
    dataset = datasets.load_dataset("json", data_files=path, split="train", cache_dir=out)
    function, extra = {"qa": _peer_qa, "chat": _peer_chat}[job], {"tokenizer": tokenizer}
    dataset.map(function, batched=True, num_proc=2, remove_columns=dataset.column_names, fn_kwargs=extra)


if __name__ == "__main__":
    _peer(*sys.argv[1:])
