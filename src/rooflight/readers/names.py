"""What the names of runtime calls and GPU events say, on CUDA, HIP, SYCL, Level Zero and MLU."""

import re
from collections.abc import Callable
from typing import Any

import polars as pl

from rooflight.core.communication import communicates
from rooflight.core.trace import Activity, Direction, Role

_ROLES = [
    (re.compile(pattern), role)
    for pattern, role in (
        ("^(Activity Buffer Request|Buffer Flush)$", Role.PROFILER),
        ("GraphLaunch|EnqueueCommandBuffer", Role.GRAPH_LAUNCH),
        ("Graph|HostFunc", Role.OTHER),
        ("Launch.*Kernel|LaunchByPtr|^(cuda|cu|hip)Launch(_v\\d+)?$", Role.LAUNCH),
        ("Enqueue\\w*KernelLaunch|InvokeKernel", Role.LAUNCH),
        ("Memcpy|AppendMemoryCopy|EnqueueMemBuffer(Read|Write|Copy)", Role.COPY),
        ("Memset|(Enqueue|Append)\\w*Fill", Role.FILL),
        ("(Device|Ctx|Thread)Synchronize|SyncDevice|CtxSync", Role.DEVICE_SYNC),
        ("StreamSynchronize|Queue(Finish|Sync)|CommandListHostSynchronize", Role.STREAM_SYNC),
        ("Event(Host)?Synchronize|FenceHostSynchronize|^(ur|pi)Events?Wait$", Role.EVENT_SYNC),
        ("EventRecord", Role.RECORD_EVENT),
        ("StreamWaitEvent", Role.WAIT_EVENT),
        ("StreamBeginCapture", Role.BEGIN_CAPTURE),
        ("StreamEndCapture", Role.END_CAPTURE),
    )
]
# A copy call that is named like this does not wait for its copy.
QUEUES_ONLY = "Async|Enqueue|Append"
# Intel's profiler writes M for memory from malloc.
PAGEABLE = r"Pageable|\b(M2D|D2M)\b"
# CUPTI's numbering, worded as torch.profiler words it.
CUPTI_COPY_KINDS = dict(
    enumerate(
        [
            *("?", "HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH", "PtoP"),
            *("HtoD", "DtoH", "DtoD"),
        ]
    )
)
_COPY_KERNEL = re.compile("__amd_rocclr_copyBuffer|MEMORY_COPY_")
_DIRECTIONS = [
    (re.compile(pattern), direction)
    for pattern, direction in (
        ("HtoD|HtoA|\\b[HM]2D\\b|HOST_TO_DEVICE|HostToDevice", Direction.TO_DEVICE),
        ("DtoH|AtoH|\\bD2[HM]\\b|DEVICE_TO_HOST|DeviceToHost", Direction.TO_HOST),
        ("DtoD|\\bD2D\\b|DEVICE_TO_DEVICE|DeviceToDevice", Direction.ON_DEVICE),
        ("PtoP", Direction.TO_PEER),
    )
]


def call_role(name: str) -> Role:
    return next((role for pattern, role in _ROLES if pattern.search(name)), Role.OTHER)


def kernel_activity(name: str) -> Activity:
    if _COPY_KERNEL.search(name):
        return Activity.COPY
    return Activity.COMMUNICATION if communicates(name) else Activity.COMPUTE


def copy_direction(name: str) -> Direction | None:
    return next((direction for pattern, direction in _DIRECTIONS if pattern.search(name)), None)


def by_name(names: pl.Series, classify: Callable[[str], Any], dtype: pl.DataType) -> pl.Series:
    """Classify each distinct name once."""
    distinct = names.unique()
    classes = pl.Series([classify(name) for name in distinct], dtype=dtype)
    if classes.n_unique() == 1:
        return classes.new_from_index(0, len(names)).alias(names.name)
    return names.replace_strict(distinct, classes, return_dtype=dtype)
