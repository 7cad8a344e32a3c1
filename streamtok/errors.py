"""What can go wrong, each kind with its exit status. A message says what, where and what to do next."""

from __future__ import annotations

import errno
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streamtok.report import Report


class StreamtokError(Exception):
    """Base of every error that streamtok raises on purpose."""

    exit_code = 1
    report: Report | None = None  # from `convert`: where the dataset stands


class MachineError(StreamtokError):
    """The machine failed us: disk, network, a worker that keeps dying."""

    @classmethod
    def from_os_error(cls, error: OSError, place: object) -> MachineError:
        remedy = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Mend that"
        return cls(f"{error.filename or place}: {error.strerror or error}. {remedy}, and run the same command again.")


class UsageError(StreamtokError, ValueError):
    """Bad options, or no such input or tokenizer."""

    exit_code = 2


class BudgetError(UsageError):
    """The memory budget cannot hold the job."""


class InputError(StreamtokError):
    """Bad input, or a dataset that fails verification."""

    exit_code = 3


class ArchiveError(InputError):
    """A cut or corrupt archive: what it gave since its last checksum cannot be trusted."""


class MismatchError(StreamtokError):
    """The dataset does not match these options, this tokenizer or these inputs."""

    exit_code = 4


class TryAgainError(StreamtokError):
    """The dataset is locked, time ran out, or an input would not hold still. The same command continues."""

    exit_code = 75


class InputChangedError(TryAgainError):
    """A file was replaced, cut or extended under the reader; the run goes back to its last commit."""


class TooLargeError(BudgetError):
    """Something that must be held whole exceeds its share of the budget.

    Whoever finds it knows the size. The run loop knows the place, and which budget would do, and adds them.
    """

    def __init__(self, what: str, size: int, limit: str = "record_bytes", remedy: str = "") -> None:
        super().__init__(what, size, limit, remedy)
        self.what = what
        self.size = size
        self.limit = limit  # the field of the memory plan that it exceeds
        self.remedy = remedy
