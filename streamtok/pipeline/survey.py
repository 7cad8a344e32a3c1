"""Compare the inputs with what the dataset has converted, reading only the files that size and time leave in doubt."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from streamtok.errors import InputChangedError, InputError, MismatchError
from streamtok.options import Content
from streamtok.pipeline.decide import decide
from streamtok.records import Input, Reading, Source
from streamtok.sources import formats, identity
from streamtok.sources.find import stat_input
from streamtok.sources.windows import open_window


@dataclass
class Survey:
    todo: list[Input] = field(default_factory=list)
    resumed: dict[str, Source] = field(default_factory=dict)  # where each known file of `todo` stands
    notes: list[Source] = field(default_factory=list)  # sources with a new name or time
    former_names: dict[str, str] = field(default_factory=dict)
    gone: list[Source] = field(default_factory=list)  # only those that were not finished
    unchanged: int = 0
    waiting: list[str] = field(default_factory=list)
    copies: dict[str, str] = field(default_factory=dict)
    extended: dict[str, int] = field(default_factory=dict)  # the sample_id of a fragment that a file has outgrown
    conflicts: list[Source] = field(default_factory=list)

    def readings(self, inputs: Iterable[Input]) -> Iterator[Reading]:
        """Made one at a time: there may be hundreds of thousands."""
        return (Reading(found, self.resumed.get(found.name) or Source(-1, found.name)) for found in inputs)

    def refuse_conflicts(self) -> None:
        for source in self.conflicts:
            others = f" (and {len(self.conflicts) - 1} more files)" if len(self.conflicts) > 1 else ""
            raise MismatchError(
                f"{source.name}{others} no longer holds what was converted from it, and that content is nowhere "
                "among the inputs. Convert into a new folder, or give the file a new name to add it as new data."
            )


def survey(inputs: Sequence[Input], known: Mapping[int, Source], current: int | None, content: Content) -> Survey:
    """`current` is the source that the last commit fell inside, which cannot wait."""
    named = {source.name: source for source in known.values() if not source.displaced}
    result = Survey()
    in_place: set[int] = set()
    doubtful = []
    for found in inputs:
        own = named.get(found.name)
        if own and _is_unchanged(found, own):
            in_place.add(own.index)
            result.unchanged += 1
        else:
            doubtful.append(found)

    finder = _Finder(known, named, content)
    holds = {found.name: sources for found in doubtful if (sources := finder.sources_in(found)) or found.name in named}
    # Where a file's own content has turned up elsewhere too, what looks like growth may be a longer source.
    elsewhere = {source for name, sources in holds.items() if named.get(name) not in sources for source in sources}
    for found in doubtful if elsewhere else ():
        if named.get(found.name) in elsewhere and holds[found.name] == [named[found.name]] and not found.once:
            holds[found.name] = finder.all_sources_in(found) or holds[found.name]
    listed = {found.name for found in doubtful} if holds else ()
    held = {source for sources in holds.values() for source in sources if source.index not in in_place}
    in_place |= {source.index for source in held if source.name not in listed and finder.is_in_place(source)}
    verdicts = decide(holds, named, in_place)
    in_place |= {source.index for action, source in verdicts.values() if action == "same" and source}

    for found in doubtful:
        action, source = verdicts.get(found.name, ("new", None))
        own = named.get(found.name)
        waits = found.young and not formats.can_read_while_written(found, content)
        waits = waits and not (action in ("same", "conflict") and source and source.index == current)
        if action == "conflict":
            # Half of a file that is being fetched again says nothing about the whole.
            result.waiting.append(found.name) if waits else result.conflicts.append(named[found.name])
            continue
        if own and own.index not in in_place:
            result.notes.append(replace(_noted(own), displaced=True))
        if action == "same" and source:
            source = _follow(found, source, finder.has_more(found, source), result)
            if source is None:
                continue
        if waits:
            result.waiting.append(found.name)
            continue
        if action == "same" and source:
            source = _past_loose_end(found, source, content, result)
            if source is None:
                continue
            result.resumed[found.name] = source
        elif action == "copy" and source:
            result.copies[found.name] = source.name
        result.todo.append(found)
    result.gone = [source for source in known.values() if not source.complete and source.index not in in_place]
    return result


def missing_sources(inputs: Sequence[Input], known: Mapping[int, Source], content: Content) -> list[Source]:
    """Sources with samples whose file is gone: neither under its name, nor moved to one of the inputs."""
    found_names = {found.name for found in inputs}
    named = {source.name: source for source in known.values() if not source.displaced}
    absent = {
        index: source
        for index, source in known.items()
        if source.position.records
        and (source.displaced or (source.name not in found_names and stat_input(source.name) is None))
    }
    finder = _Finder(absent, {}, content)
    for found in inputs if absent else ():
        if not (found.name in named and _is_unchanged(found, named[found.name])):
            for source in finder.sources_in(found):
                absent.pop(source.index, None)
    return list(absent.values())


def refuse_replaced(found: Input) -> None:
    """For a file that has been opened: its name may have passed to another since it was listed, as in a rotation."""
    now = stat_input(found.path) if found.inode else None
    # Not every file system keeps its inode numbers, so a new one is not enough.
    if now and now.inode != found.inode and (now.size, now.mtime_ns) != (found.size, found.mtime_ns):
        raise InputChangedError(found.path)


def _is_unchanged(found: Input, source: Source) -> bool:
    return source.complete and not found.once and (found.size, found.mtime_ns) == (source.size, source.mtime_ns)


def _noted(source: Source) -> Source:
    """The source as a log entry with no samples."""
    return replace(source, first_record=source.position.records)


def _follow(found: Input, source: Source, more: bool, result: Survey) -> Source | None:
    """Record that `found` is `source`, and give it under that name; None if there is nothing to convert."""
    moved = source.name != found.name
    if moved:
        result.former_names[found.name] = source.name
    source = replace(_noted(source), name=found.name, displaced=False, complete=False)
    if not more:
        result.notes.append(replace(source, size=found.size, mtime_ns=found.mtime_ns, complete=True))
        result.unchanged += 1
        return None
    result.notes += [source] if moved else []
    return source


def _past_loose_end(found: Input, source: Source, content: Content, result: Survey) -> Source | None:
    """Where to go on from, if the last record had no terminator; None while it is too early to say."""
    if source.loose_start is None or source.position.inside or found.once:
        return source
    if source.loose_sample >= 0:
        growth = formats.growth(found, source, content)
        if growth != "extended":
            return replace(source, loose_start=None, loose_sample=-1) if growth == "ended" else None
        result.extended[found.name] = source.loose_sample
    return replace(source, position=source.loose_start, head=0, loose_start=None, loose_sample=-1)


class _Finder:
    """Which known sources a file starts with."""

    def __init__(self, known: Mapping[int, Source], named: Mapping[str, Source], content: Content) -> None:
        self._known, self._named, self._content = known, named, content
        self._by_head: dict[int, list[Source]] | None = None
        self._ends_at: dict[str, int] = {}

    def sources_in(self, found: Input) -> list[Source]:
        own = self._named.get(found.name)
        if found.once or not self._known:
            return [own] if own else []  # a pipe is checked as it is read
        if own and own.position.records and (held := self._held(found, [own])):
            return held
        return self.all_sources_in(found)

    def all_sources_in(self, found: Input) -> list[Source]:
        return self._held(found, None)

    def has_more(self, found: Input, source: Source) -> bool:
        return self._ends_at.get(found.name) != source.position.offset or formats.is_unfinished(found, source)

    def is_in_place(self, source: Source) -> bool:
        found = None if source.displaced else stat_input(source.name)
        return found is not None and (_is_unchanged(found, source) or bool(self._held(found, [source])))

    def _held(self, found: Input, candidates: Collection[Source] | None) -> list[Source]:
        held: list[Source] = []
        # What cannot be read holds nothing; converting it will say why.
        with suppress(InputError), open_window(found, self._content) as window:
            refuse_replaced(found)
            if candidates is None:
                candidates = self._candidates(found, window.read(0, identity.HEAD_BYTES))
            by_prefix = defaultdict(list)
            for source in candidates:
                by_prefix[source.position.offset, source.position.digest].append(source)
            for prefix in identity.prefix_digests(window, (length for length, _ in by_prefix)):
                held += by_prefix.get(prefix, ())
                if not window.read(prefix[0], prefix[0] + 1):
                    self._ends_at[found.name] = prefix[0]
        return held

    def _candidates(self, found: Input, first_bytes: bytes) -> set[Source]:
        if self._by_head is None:
            self._by_head = defaultdict(list)
            for source in self._known.values():
                self._by_head[source.head].append(source)
        alike = {source for head in identity.possible_heads(first_bytes) for source in self._by_head.get(head, ())}
        return alike | {self._named[found.name]} if found.name in self._named else alike
