"""The fastest script that a user could write on each engine: peer.py ENGINE TOKENIZER OUT FILE...

Two processes, blocks of 1 MB, one batch call for each, ids appended to a file. No order, no checks, no resume.
"""

import multiprocessing
import os
import sys
from itertools import chain
from pathlib import Path

PROCESSES = 2
BLOCK_BYTES = 1 << 20


def load(engine, path):
    """A function from a list of texts to arrays of ids."""
    import numpy as np

    if engine == "gigatoken":
        import gigatoken

        tokenizer = gigatoken.Tokenizer.from_json(Path(path).read_bytes())
        return lambda texts: [tokenizer.encode_batch(texts, parallel=False).layout.content.data]
    if engine == "tokie":
        import tokie

        tokenizer = tokie.Tokenizer.from_json(path)
        return lambda texts: [tokenizer.encode_batch_flat(texts)[0]]

    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(path)
    if not hasattr(tokenizer, "compile"):
        return lambda texts: [np.fromiter(chain(*(each.ids for each in tokenizer.encode_batch_fast(texts))), np.int32)]
    tokenizers.set_max_threads(1)
    compiled = tokenizer.compile()
    return lambda texts: [np.from_dlpack(each.ids_dlpack) for each in compiled.encode_batch(texts)]


def loop(share, engine, tokenizer, out, paths):
    import msgspec
    import numpy as np

    encode = load(engine, tokenizer)
    decoder = msgspec.json.Decoder(msgspec.defstruct("Record", [("text", str)], gc=False))
    with (Path(out) / f"{share}.bin").open("wb") as sink:
        for path in map(Path, paths):
            with path.open("rb") as file:
                for start in range(share * BLOCK_BYTES, path.stat().st_size, PROCESSES * BLOCK_BYTES):
                    file.seek(start)
                    skipped = len(file.readline()) if start else 0
                    if skipped <= BLOCK_BYTES and (block := file.read(BLOCK_BYTES - skipped) + file.readline()):
                        ids = encode([record.text for record in decoder.decode_lines(block)])
                        ids = np.concatenate(ids, dtype=np.uint32, casting="unsafe")
                        sink.write(ids.astype(np.uint16) if ids.max() < 1 << 16 else ids)


def run_datasets(tokenizer, out, paths):
    """The usual way: `load_dataset`, then `map`."""
    import datasets
    import transformers

    datasets.disable_progress_bars()
    fast = transformers.PreTrainedTokenizerFast(tokenizer_file=tokenizer)
    data = datasets.load_dataset("json", data_files=paths, split="train", cache_dir=out)
    data.map(
        lambda batch: fast(batch["text"], return_attention_mask=False),
        batched=True,
        num_proc=PROCESSES,
        remove_columns=data.column_names,
    )


def main(engine, tokenizer, out, *paths):
    Path(out).mkdir()
    if engine == "datasets":
        os.environ["HF_HUB_OFFLINE"] = "1"
        return run_datasets(tokenizer, out, list(paths))
    os.environ |= {"RAYON_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false", "OPENBLAS_NUM_THREADS": "1"}
    fork = multiprocessing.get_context("fork")
    other = fork.Process(target=loop, args=(1, engine, tokenizer, out, paths))
    other.start()
    loop(0, engine, tokenizer, out, paths)
    other.join()
    return other.exitcode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
