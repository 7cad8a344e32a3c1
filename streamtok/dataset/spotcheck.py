"""Encode a few samples again, whole and with plain `tokenizers`, and compare them with the stored rows."""

from __future__ import annotations

import random
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from streamtok.columns import ragged_values
from streamtok.dataset.origins import Joined, Origins, Provenance
from streamtok.dataset.pieces import unpack
from streamtok.dataset.reader import Dataset
from streamtok.dataset.refetch import MOST_TEXT_BYTES, Unavailable, read_records
from streamtok.encode.encoder import Encoded, Encoder
from streamtok.encode.spec import TokenizerSpec
from streamtok.errors import InputError
from streamtok.options import Content
from streamtok.ragged import Ragged
from streamtok.records import Reject
from streamtok.rows.maker import RowMaker
from streamtok.rows.recipe import make_recipe
from streamtok.samples import Samples
from streamtok.store.manifest import Manifest, read_log
from streamtok.store.shards import sample_ids_in, token_count

_MOST_TOKENS = 2 * MOST_TEXT_BYTES  # of one sample


class _PlainEncoder(Encoder):
    """No cuts, no memo and no batches."""

    def encode(self, texts: Ragged, *, continues: bool = False) -> Encoded:
        strings = (str(texts[index].data, "utf-8") for index in range(len(texts)))
        ids = [self.engine.encode_whole(text, special_tokens=False) for text in strings]
        values = np.array([id_ for each in ids for id_ in each], self.traits.dtype)
        none = np.zeros(len(texts), bool)
        return Encoded(Ragged.from_lengths(values, [len(each) for each in ids]), none, none)


class SpotCheck:
    """Draws samples, is shown every batch of the dataset, and then compares."""

    def __init__(self, folder: Path, manifest: Manifest, provenance: Provenance | None, count: int) -> None:
        state = manifest.state
        self._folder, self._manifest = folder, manifest
        self._parts = provenance.sources if provenance else [Joined("", 0, state.samples, manifest.content)]
        self._shuffled = bool(provenance and provenance.shuffled)
        if state.unfinished or (provenance and provenance.split):
            # Samples may rightly be absent: still carried, or on the other side.
            rows = Dataset(folder, ["sample_ids" if manifest.content.pack else "sample_id"])
            cells = (next(iter(rows[row].values())) for row in random.sample(range(len(rows)), min(count, len(rows))))
            drawn = {int(random.choice(np.atleast_1d(cell))) for cell in cells}
        else:
            drawn = set(random.sample(range(state.samples), min(count, state.samples)))
        self._drawn = np.array(sorted(drawn), np.int64)
        self._stored: dict[int, list[pa.Buffer]] = defaultdict(list)
        self._tokens: Counter[int] = Counter()

    def collect(self, rows: pa.RecordBatch) -> None:
        ids = sample_ids_in(rows)
        places = np.flatnonzero(np.isin(ids, self._drawn)).tolist()
        if places and self._manifest.content.pack:
            rows = unpack(rows)
        for place in places:
            row, sample_id = rows.slice(place, 1), int(ids[place])
            self._tokens[sample_id] += token_count(row)
            if self._tokens[sample_id] <= _MOST_TOKENS:
                self._schema = row.schema
                self._stored[sample_id].append(row.serialize())  # a copy, which lets go of the batch

    def compare(self, spec: TokenizerSpec, origins: Origins) -> tuple[int, dict[str, int]]:
        """How many samples were equal, and how many were passed over for each reason."""
        state = self._manifest.state
        drawn = set(self._drawn.tolist())
        rejected = {reject.sample_id for reject in read_log(self._folder, state, Reject) if reject.sample_id in drawn}
        compared, passed = 0, Counter(["logged as bad"] * len(rejected))
        firsts = [part.first_sample for part in self._parts]
        for place, ids in groupby(sorted(drawn - rejected), lambda sample_id: bisect_right(firsts, sample_id) - 1):
            content = self._parts[place].content
            maker = _maker(spec, content)
            for sample_id, sample in self._read_again(list(ids), origins, content):
                if isinstance(sample, str) or self._tokens[sample_id] > _MOST_TOKENS:
                    passed[sample if isinstance(sample, str) else "too long to encode whole"] += 1
                elif problem := self._difference(sample_id, sample, maker, content):
                    source, record = origins.find(sample_id)
                    raise InputError(
                        f"sample {sample_id} of {self._folder} (record {record} of {source.name}) {problem}. "
                        "If the file has not changed since, convert again into a new folder, and report this."
                    )
                else:
                    compared += 1
        if not compared and drawn - rejected:
            reasons = "; ".join(f"{count} {reason}" for reason, count in passed.items())
            raise InputError(f"no sample could be compared with its source ({reasons}). Leave out --against-source.")
        return compared, dict(passed)

    def _read_again(self, ids: list[int], origins: Origins, content: Content) -> Iterator[tuple[int, Samples | str]]:
        schema = self._manifest.arrow_schema
        kept = pa.schema([schema.field(name) for name in content.keep]) if content.keep else None
        wanted: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for sample_id in ids:
            source, record = origins.find(sample_id)
            wanted[source.index][record].append(sample_id)
        fragments, history = origins.fragments(), defaultdict(list)
        for entry in origins.entries:
            history[entry.index].append(entry)
        for index, records in wanted.items():
            try:
                for record, sample in read_records(history[index], sorted(records), content, kept):
                    for sample_id in records.pop(record):
                        yield sample_id, "cut short while being written" if sample_id in fragments else sample
            except Unavailable as reason:
                yield from ((sample_id, str(reason)) for left in records.values() for sample_id in left)

    def _difference(self, sample_id: int, sample: Samples, maker: RowMaker, content: Content) -> str | None:
        made = maker.make(sample) if not sample.bad else None
        if made is None or made.bad:
            return f"is now a bad record: {(made or sample).bad[0]}"
        expected = [row for batch in made.rows for row in _plain(batch)]
        stored = [_plain(pa.ipc.read_record_batch(row, self._schema))[0] for row in self._stored[sample_id]]
        # The end of a sample may be in a dropped last row, or still be carried.
        partial = content.tail == "drop" or self._manifest.state.unfinished
        if content.pack:
            return self._packed_difference(stored, expected[0], partial)
        if self._shuffled:
            stored.sort(key=lambda row: row.get("window", 0))
        if len(stored) != len(expected) and not (partial and len(stored) < len(expected)):
            return f"has {len(stored)} rows, where its source gives {len(expected)}"
        differing = (name for old, new in zip(stored, expected, strict=False) for name in old if old[name] != new[name])
        return next((f"differs from its source in {name}" for name in differing), None)

    def _packed_difference(self, stretches: list[dict[str, Any]], whole: dict[str, Any], partial: bool) -> str | None:
        for name, values in whole.items():
            parts = [stretch[name] for stretch in stretches]
            joined = b"".join(parts)
            if self._shuffled:  # the order of a sample's stretches is not recorded
                equal = all(part in values for part in parts) and (partial or len(joined) == len(values))
            else:
                equal = values.startswith(joined) if partial else values == joined
            if not equal:
                return f"differs from its source in {name}"
        return None


def _maker(spec: TokenizerSpec, content: Content) -> RowMaker:
    """It gives packed samples as they go into the packer."""
    encoder = _PlainEncoder(spec, literal=content.special_text == "literal")
    return RowMaker(make_recipe(content, encoder), encoder)


def _plain(rows: pa.RecordBatch) -> list[dict[str, Any]]:
    """Values that compare as equal when they are: token columns as bytes, and NaN as itself."""
    columns: dict[str, list[Any]] = {}
    for name, column in zip(rows.schema.names, rows.columns, strict=True):
        if name in ("input_ids", "labels") and pa.types.is_list(column.type) and not column.null_count:
            ragged = ragged_values(column)
            columns[name] = [ragged[row].tobytes() for row in range(len(ragged))]
        elif name == "window":
            columns[name] = column.to_pylist()
        elif name != "sample_id":
            columns[name] = [msgspec.msgpack.encode(value, enc_hook=repr) for value in column.to_pylist()]
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
