"""Load the engine while a second core does all else that an encoder needs. It takes more memory than doing so in turn.

The engine lets go of the interpreter's lock as it loads. So this imports nothing heavy, and begins before NumPy is in.
"""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

from streamtok.encode.engine import Engine
from streamtok.encode.spec import TokenizerSpec

if TYPE_CHECKING:
    from streamtok.encode.cuts import Cuts
    from streamtok.encode.memo.assembly import Groundwork


class HeadStart(NamedTuple):
    engine: Engine
    derived: dict[bool, Cuts]  # see `Direct`
    groundwork: Groundwork | None


def head_start(
    spec: TokenizerSpec, memo_code: bytes | None, *, literal: bool = False, meanwhile: Callable[[], object]
) -> HeadStart:
    """With `memo_code`, the memo is prepared for too."""
    derived: dict[bool, Cuts] = {}

    def derive_and_keep(*, deep: bool, document: dict[str, Any]) -> Cuts:
        from streamtok.encode.proof.derive import derive

        derived[deep] = derive(document, deep=deep)
        return derived[deep]

    def prepare() -> Groundwork | None:
        meanwhile()
        if memo_code is None:
            return None
        from streamtok.encode.memo.assembly import lay_groundwork

        return lay_groundwork(spec.document(), derive_and_keep, memo_code)

    # The engine stays in this thread: the first thread's heap grows fastest.
    with ThreadPoolExecutor(1, "streamtok-prepare") as helper:
        groundwork = helper.submit(prepare)
        engine = Engine(spec, literal=literal)
    return HeadStart(engine, derived, groundwork.result())
