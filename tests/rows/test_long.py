import random
from functools import cache
from itertools import pairwise

import numpy as np
import pytest

from streamtok.encode.encoder import Encoder
from streamtok.encode.spec import locate
from streamtok.errors import TooLargeError
from streamtok.options import Content
from streamtok.ragged import Ragged
from streamtok.rows.assembler import Assembler
from streamtok.rows.long import Piece
from streamtok.rows.maker import Made
from streamtok.rows.recipe import make_recipe
from streamtok.rows.shape import Notes, Rows
from streamtok.samples import count_into
from tests.rows.support import converted
from tests.support import texts, tokenizer

KINDS = [
    {},
    {"offsets": True, "eos": True},
    {"max_length": 7},
    {"max_length": 9, "stride": 4, "pad": True, "pad_token": "a", "eos": True, "offsets": True},
    {"max_length": 9, "truncate": True, "offsets": True},
    {"max_length": 9, "truncate": True, "eos": True, "offsets": True},
    {"pack": 1},
    {"pack": 8},
    {"pack": 8, "eos": False, "tail": "drop"},
    {"pack": 8, "truncate": True},
    {"pack": 8, "max_length": 5, "truncate": True, "pack_mode": "fit"},
    {"pack": 1, "pack_mode": "fit"},
    {"pack": 8, "pack_mode": "fit"},
]


@cache
def encoder(name):
    return Encoder(locate(tokenizer(name)))


def assembled(recipe, tasks):
    """Restored after each task, as after a crash."""
    tally, batches = {}, []
    assembler = Assembler(recipe, 1 << 20, tally)
    for number, made in tasks:
        count_into(tally, made.tally)
        batches += assembler.add(made, number)
        held, assembler = assembler.held(), Assembler(recipe, 1 << 20, tally)
        assembler.restore(held)
    return [row for batch in [*batches, *assembler.finish()] for row in batch.to_pylist()], tally


@pytest.mark.parametrize("name", ["bytelevel", "roberta", "llama3"])
@pytest.mark.parametrize("options", KINDS, ids=str)
def test_a_sample_in_pieces_gives_the_rows_and_counts_of_the_whole(name, options):
    recipe, rng = make_recipe(Content(**options).settled(), encoder(name)), random.Random(0)
    wholes, pieces = [], []
    for number, length in enumerate([*range(26), 90, 200]):
        ids = np.array(rng.choices([recipe.end_id or 9, 20, 21, 22], k=length), recipe.dtype)
        spans = np.arange(2 * length, dtype=np.int32).reshape(-1, 2) if recipe.content.offsets else None
        rows = Rows(recipe, np.zeros(1, np.int64), Ragged.from_lengths(ids, [length]), notes=Notes(spans))
        wholes.append((number, Made(rows, tally=rows.tally | {"special_text_samples": 1})))
        cuts = [0, *sorted(rng.choices(range(length + 1), k=rng.randrange(1, 6))), length]
        for place, (start, end) in enumerate(pairwise(cuts)):
            own = None if spans is None else spans[start:end] - 2 * start
            piece = Piece(ids[start:end], place == 0, place == len(cuts) - 2, True, own, 2 * (end - start))
            pieces.append((number, Made(piece=piece)))
    assert assembled(recipe, pieces) == assembled(recipe, wholes)


@pytest.mark.parametrize("name", ["roberta", "sentencepiece-legacy", "wordpiece", "unigram"])
def test_a_file_cut_by_the_reader_has_the_windows_and_offsets_of_the_uncut_text(tmp_path, name):
    text = "\n".join(texts(1500))
    (path := tmp_path / "long.txt").write_bytes(text.encode())
    options = {"max_length": 500, "stride": 20, "offsets": True}
    whole, whole_report = converted(tmp_path, [text], name, **options)
    cut, report = converted(tmp_path, [path], name, unit="file", task_size=4096, **options)
    assert cut == whole
    assert report.counts == whole_report.counts


def test_one_row_that_outgrows_the_budget_names_the_options_that_cut_it():
    recipe = make_recipe(Content().settled(), encoder("roberta"))
    with pytest.raises(TooLargeError) as raised:
        list(Assembler(recipe, 100, {}).add(Made(piece=Piece(np.zeros(51, np.uint16), True, False, False)), 0))
    assert "--pack" in raised.value.remedy
