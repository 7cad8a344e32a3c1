"""Safe cuts."""

from streamtok.errors import BudgetError


class UncuttableError(BudgetError):
    """Text number `index` has a stretch with no safe cut, which takes `work_bytes` to encode."""

    def __init__(self, message: str, index: int = 0, work_bytes: int = 0) -> None:
        super().__init__(message)
        self.index = index
        self.work_bytes = work_bytes


class Cuts:
    def find(self, window: bytes) -> int | None:
        return None
