"""What a rerun does with each file that it finds. Pure: `survey` does the looking."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from streamtok.records import Source


class Verdict(NamedTuple):
    """`same`: convert what follows `source`. `new` and `copy`: convert it all. `conflict`: refuse."""

    action: Literal["same", "new", "copy", "conflict"]
    source: Source | None = None


def decide(
    holds: Mapping[str, Sequence[Source]], named: Mapping[str, Source], in_place: Collection[int]
) -> dict[str, Verdict]:
    """A verdict for each found file.

    `holds` gives, for each found name, the known sources whose converted content that file starts with.
    `named` gives the source last seen under a name. `in_place` has the sources that are still under their names.
    """
    verdicts: dict[str, Verdict] = {}
    kept = {name: named[name] for name in holds if named.get(name) in holds[name] and named[name].position.records}
    staying = {*in_place, *(own.index for own in kept.values())}
    elsewhere = {source.index for name, sources in holds.items() if name not in kept for source in sources}
    taken = set(in_place)
    for name, source in kept.items():
        # One log may be the start of the next, as with a banner. If both have moved on, neither has grown.
        longer = (other for other in holds[name] if other.position.offset > source.position.offset)
        if source.index not in elsewhere or all(other.index in staying for other in longer):
            verdicts[name] = Verdict("same", source)
            taken.add(source.index)
    for name, sources in holds.items():
        # A source that gave no samples is the start of any file, and so tells nothing.
        moved = [source for source in sources if source.position.records and source.index not in taken]
        if name not in verdicts and moved:
            longest = max(moved, key=lambda source: source.position.offset)
            verdicts[name] = Verdict("same", longest)
            taken.add(longest.index)
    for name, sources in holds.items():
        if name in verdicts:
            continue
        own = named.get(name)
        if own and own.position.records and own.index not in taken:
            verdicts[name] = Verdict("conflict", own)
        elif original := next((source for source in sources if source.position.records), None):
            verdicts[name] = Verdict("copy", original)
        else:
            verdicts[name] = Verdict("same", own) if own in sources else Verdict("new")
    return verdicts
