"""The account of what a command changed or left out."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from rooflight.core.text import counted
from rooflight.gemm.selectors import (
    KERNEL_ARGS,
    LEGACY,
    PERSISTENT_OPTIONS,
    RENAMED,
    STREAM_K_OPTIONS,
    SUPPORT,
)

_OPTIONS = (*STREAM_K_OPTIONS, *PERSISTENT_OPTIONS, *RENAMED, *RENAMED.values())
KEPT_RETIRED = "StreamK 1 or 2 stays, although TensileLite has retired it"


class Notes:
    """Remarks on the whole file, and remarks that are counted over its solutions or rows."""

    def __init__(self) -> None:
        self._remarks: Counter[tuple[str, str | None]] = Counter()

    def add(self, *remarks: str) -> None:
        self._remarks.update((remark, None) for remark in remarks)

    def count(self, remark: str, noun: str = "solution", times: int = 1) -> None:
        if times:
            self._remarks[remark, noun] += times

    def compare(
        self,
        before: Mapping[Any, Any],
        after: Mapping[Any, Any],
        noun: str = "solution",
        *,
        respelling: bool = True,
    ) -> None:
        """Record what normalising did to one solution. Without `respelling` it keeps its keys."""
        if respelling and any(key in before for key in (*LEGACY, *RENAMED)):
            self.count("legacy policy keys respelled", noun)
        for key in _OPTIONS:
            if before.get(key) and not after.get(RENAMED.get(key, key)):
                self.count(f"{key} cleared, since the policy has no use for it", noun)
        old, new = (keys.get(SUPPORT, {}).get(KERNEL_ARGS, 3) for keys in (before, after))
        if old != new:
            self.count(f"{KERNEL_ARGS} raised from {old} to {new}, as the policy needs", noun)

    def lines(self) -> list[str]:
        return [
            f"{counted(times, noun)}: {remark}" if noun else remark
            for (remark, noun), times in self._remarks.items()
        ]
