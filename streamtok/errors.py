"""What can go wrong, each kind with its exit status. A message says what, where and what to do next."""


class StreamtokError(Exception):
    """Base of every error that streamtok raises on purpose."""

    exit_code = 1


class MachineError(StreamtokError):
    """The machine failed us: disk, network, a worker that keeps dying."""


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
