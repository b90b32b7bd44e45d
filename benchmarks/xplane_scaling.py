"""How the CPU time of `report` grows with the size of a JAX profile that is made by repetition.

python benchmarks/xplane_scaling.py PROFILE.xplane.pb[.gz]
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from rooflight.readers.source import Source
from rooflight.readers.xplane.messages import parse

ROUNDS, SIZES_MB, MOST_RATIO = 3, (20, 200), 12
PAUSE_PS = 10**8


def repeated(content, copies):
    """The events again and again, one stretch after the other, each with ids of its own."""
    space = parse("Space", content)
    planes = [parse("Plane", data) for data in space.planes]
    lines = [[parse("Line", data) for data in plane.lines] for plane in planes]
    spans = [
        (line.start_ns * 1000 + event.offset_ps, event.duration_ps)
        for own in lines
        for line in own
        for event in line.events
    ]
    period = max(map(sum, spans)) - min(spans)[0] + PAUSE_PS
    for number, (plane, own) in enumerate(zip(planes, lines, strict=True)):
        ids = {e.key for e in plane.stat_metadata if e.value.name in ("correlation_id", "run_id")}
        plane.lines[:] = [_repeated_line(line, copies, period, ids) for line in own]
        space.planes[number] = plane.SerializeToString()
    return space.SerializeToString()


def _repeated_line(line, copies, period_ps, ids):
    """Messages that follow each other merge, and their lists with them."""
    numbered = [
        (event, place, stat)
        for event in line.events
        for place, stat in enumerate(parse("Stat", data) for data in event.stats)
        if stat.metadata in ids
    ]
    parts = []
    for _ in range(copies):
        parts.append(line.SerializeToString())
        for event in line.events:
            event.offset_ps += period_ps
        for event, place, stat in numbered:
            field = stat.WhichOneof("choice")
            setattr(stat, field, getattr(stat, field) + 10**5)
            event.stats[place] = stat.SerializeToString()
    return b"".join(parts)


def cpu_seconds(path):
    """Unlike the time on the clock, it does not count the waits for a busy machine."""
    before = os.times()
    subprocess.run(
        [sys.executable, "-m", "rooflight", "report", path], check=True, capture_output=True
    )
    after = os.times()
    return (
        after.children_user + after.children_system - before.children_user - before.children_system
    )


def main():
    (profile,) = sys.argv[1:] or sys.exit(__doc__)
    content = bytes(Source(profile).read_all(max_bytes=2**30))
    copy_bytes = (len(repeated(content, 101)) - len(content)) / 100
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{size}.xplane.pb") for size in SIZES_MB]
        for size, path in zip(SIZES_MB, paths, strict=True):
            path.write_bytes(repeated(content, round(size * 1e6 / copy_bytes)))
        rounds = []
        for number in range(ROUNDS):
            rounds.append([cpu_seconds(path) for path in paths])
            times = " and ".join(f"{taken:.1f} s" for taken in rounds[-1])
            print(f"round {number + 1}: {times}", flush=True)
        small, large = map(statistics.median, zip(*rounds, strict=True))
        for path, taken in zip(paths, (small, large), strict=True):
            print(f"{path.stat().st_size / 1e6:6.1f} MB {taken:6.1f} s of CPU time")
    peak_gb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
    print(f"{large / small:.1f} times as long, in at most {peak_gb:.1f} GB")
    sys.exit(large / small > MOST_RATIO)


if __name__ == "__main__":
    main()
