"""A streamtok dataset in either layout, with its sources' logs, so that every command but `convert` works on it."""

from __future__ import annotations

import shutil
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np
import pyarrow as pa

from streamtok.columns import ragged_values
from streamtok.dataset.export.plan import Plan, Target
from streamtok.records import Reject, Source
from streamtok.samples import count_into
from streamtok.store.manifest import FORMAT_VERSION, Checkpoint, Manifest, read_log
from streamtok.store.shards import ShardWriter
from streamtok.store.store import Store, open_store


def write(batches: Iterable[pa.RecordBatch], target: Target) -> None:
    plan = target.plan
    with open_store(target.folder) as store:
        copy = partial(shutil.copytree, plan.sources[0].dataset.tokenizer_path, dirs_exist_ok=True)
        store.create(_manifest(plan), copy)
        state = _log_origins(plan, store)
        writer = ShardWriter(target.folder, store.manifest)
        try:
            for rows in batches:
                if "attention_mask" in rows.schema.names:
                    mask = ragged_values(rows.column("attention_mask")).values
                    count_into(state.tally, {"pad_tokens": len(mask) - int(np.count_nonzero(mask))})
                writer.add(rows)
                if writer.closed:
                    store.commit(state, writer.closed)
                    writer.closed.clear()
            writer.finish()
        finally:
            writer.abandon()
        store.commit(state, writer.closed)
        store.publish()


def _manifest(plan: Plan) -> Manifest:
    manifests = [source.dataset.manifest for source in plan.sources]
    first = manifests[0]
    content = replace(
        first.content,
        layout=plan.to,
        shard_size=plan.shard_size,
        compress=plan.options.compress,
        stride=max(manifest.content.stride for manifest in manifests),
    )
    same_end = all(manifest.tokenizer.eos_id == first.tokenizer.eos_id for manifest in manifests)
    tokenizer = first.tokenizer if same_end else msgspec.structs.replace(first.tokenizer, eos_id=None)
    return Manifest(
        format_version=FORMAT_VERSION, content=content, tokenizer=tokenizer, schema=first.schema, state=Checkpoint()
    )


def _log_origins(plan: Plan, store: Store) -> Checkpoint:
    """Both splits know every sample's origin. The sources' other counts hold only for the whole."""
    state = Checkpoint()
    for source in plan.sources:
        folder, old, first = source.dataset.path, source.dataset.manifest.state, source.first_sample
        for entry in read_log(folder, old, Source):
            loose = entry.loose_sample + first if entry.loose_sample >= 0 else -1
            moved = {"index": entry.index + state.sources, "first_sample": entry.first_sample + first}
            store.log(msgspec.structs.replace(entry, loose_sample=loose, **moved))
        for reject in read_log(folder, old, Reject):
            store.log(msgspec.structs.replace(reject, sample_id=reject.sample_id + first))
        state.samples += old.samples
        state.sources += old.sources
        state.rejected += old.rejected
        if not plan.options.validation:
            count_into(state.tally, old.tally | {"pad_tokens": 0})
    return state
