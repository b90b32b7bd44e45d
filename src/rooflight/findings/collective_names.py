"""How the rules on communication name the collectives that they are about."""

import numpy as np
import polars as pl

from rooflight.analysis.ops.messages import message_label
from rooflight.core.frames import without_folders
from rooflight.core.text import format_bytes
from rooflight.core.trace import distinct, ints
from rooflight.findings.rule import Subject


def collectives_at(subject: Subject, rows: pl.DataFrame, weight: str) -> str:
    """The message that has most of `weight`, or else their sizes; then the line that sends them."""
    messages, numbers = subject.analysis.work.messages, ints(rows["message"])
    time = np.bincount(numbers, rows[weight].to_numpy())
    main = messages[int(time.argmax()) if time.any() else numbers[0]]
    sizes = [size for number in distinct(numbers) if (size := messages[number].bytes) is not None]
    label = main.label
    if time.max() <= time.sum() / 2 and len(set(map(format_bytes, sizes))) > 1:
        label = f"{message_label(main.kind, min(sizes))} to {format_bytes(max(sizes))}"
    line = subject.analysis.sources.of_launches(ints(rows["launch"]))
    return f"{label}, at {without_folders(line)}" if line else label
