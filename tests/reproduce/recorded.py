"""Traces whose ops have strides and mixed types."""

from dataclasses import dataclass

from support.traces import MI300X, TraceBuilder

TENSILE = "Cijk_Alik_Bljk_BBS_BH_Bias_HA_S_SAV_UserArgs_MT256x224x64_MI16x16x1_SN"


@dataclass
class T:
    shape: list
    strides: list = None
    dtype: str = "c10::BFloat16"


def columns(rows, count, dtype="c10::BFloat16"):
    """A matrix that is stored column-major, as a linear layer passes its weight."""
    return T([rows, count], [1, rows], dtype)


def dense(shape):
    strides, step = [], 1
    for size in reversed(shape):
        strides.insert(0, step)
        step *= size
    return strides


def arguments(*values):
    def columns_of(value):
        if isinstance(value, T):
            return value.shape, value.dtype, value.strides or dense(value.shape), ""
        kind = "" if value is None else "ScalarList" if isinstance(value, list) else "Scalar"
        return [], kind, [], "" if value is None else str(value)

    keys = "Input Dims", "Input type", "Input Strides", "Concrete Inputs"
    return dict(zip(keys, map(list, zip(*map(columns_of, values), strict=True)), strict=True))


class Recorded(TraceBuilder):
    def __init__(self, device=MI300X):
        super().__init__(device)

    def run(self, op, *values, dur=10, kernel="kernel"):
        with self.range("cpu_op", op, **arguments(*values)):
            self.launch(dur, kernel)
        return self
