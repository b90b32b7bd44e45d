"""GEMMs as a TensileLite tuning config: a problem for each type, with candidates for its sizes."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rooflight.core.device import Device
from rooflight.core.errors import RooflightError
from rooflight.core.reproduction import CannotReproduceError
from rooflight.core.yaml import dump_yaml
from rooflight.gemm.kernel_names import decode_kernel_name
from rooflight.gemm.tuning.blas import BlasGemm, Scaling

_LETTERS = {
    "float64": "D",
    "float32": "S",
    "float16": "H",
    "bfloat16": "B",
    "float8_e4m3fn": "F8",
    "float8_e5m2": "B8",
    "float8_e4m3fnuz": "F8N",
    "float8_e5m2fnuz": "B8N",
    "int8": "I8",
    "int32": "I",
}
# The schedule and the devices under which hipBLASLt files each architecture's logic.
_LIBRARIES = {
    "gfx90a": ("aldebaran", "0050 0051 0052 0054 0062 7400 740c"),
    "gfx942": ("aquavanjaram", "0049 0050"),
    "gfx950": ("gfx950", "75a0"),
}
# Every type has a 16 x 16 matrix instruction. Its depth, by type, on each architecture.
_SIDE = 16
_DEPTHS = {
    "gfx90a": {"D": 4, "S": 4, "H": 16, "B": 16, "I8": 16},
    "gfx942": {"D": 4, "S": 4, "X": 8, "H": 16, "B": 16, "I8": 32, "F8N": 32, "B8N": 32},
    "gfx950": {"D": 4, "S": 4, "X": 32, "H": 32, "B": 32, "I8": 64, "F8": 128, "B8": 128},
}
# Along M and N, most even first.
_WAVES = ((2, 2), (4, 1), (1, 4), (2, 1), (1, 2), (1, 1))
_TILE_SIDES = (16, *range(32, 257, 32))
_TILES_A_SIZE = 6
# A tile with sides of this length loads half as fast as it could multiply. It only ranks tiles.
_HALF_RATE_SIDE = 64
# A part of a split K is not worth a launch below this depth.
_LEAST_SPLIT_DEPTH = 256

_Tile = tuple[int, int]


@dataclass(frozen=True)
class ProblemType:
    """What tells apart the logic files that a GEMM can be served from. Types are letters."""

    a: str
    b: str
    result: str
    transposes: str
    tf32: bool
    scaling: Scaling | None

    @property
    def data_type(self) -> str:
        """Two 8-bit types are named together, as in F8B8N."""
        return self.a if self.a == self.b else self.a.removesuffix("N") + self.b

    @property
    def compute_type(self) -> str:
        return {"D": "D", "I8": "I"}.get(self.a, "S")

    def __str__(self) -> str:
        types = self.data_type + self.result + self.compute_type
        traits = [types, self.transposes, "TF32" if self.tf32 else None, self.scaling]
        return " ".join(filter(None, traits))


def problem_type(gemm: BlasGemm) -> ProblemType:
    dtypes = [matrix.dtype for matrix in (gemm.a, gemm.b, gemm.d)]
    if unknown := [dtype for dtype in dtypes if dtype not in _LETTERS]:
        raise CannotReproduceError(f"no TensileLite type is known for {unknown[0]}")
    a, b, result = (_LETTERS[dtype] for dtype in dtypes)
    return ProblemType(a, b, result, gemm.transposes, gemm.tf32, gemm.scaling)


def checked_target(device: Device | None) -> Device:
    if device is None or device.arch not in _LIBRARIES or not device.compute_units:
        raise RooflightError(
            f"a TensileLite config is written for {', '.join(_LIBRARIES)}, and the device is "
            f"{device.name if device else 'unknown'}",
            hint="Name the GPU to tune for, such as --device MI300X.",
        )
    return device


def tunable_on(gemm: BlasGemm, device: Device) -> BlasGemm:
    _instruction_depth(problem_type(gemm), device)
    return gemm


def _instruction_depth(problem: ProblemType, device: Device) -> int:
    depths, letter = _DEPTHS[str(device.arch)], "X" if problem.tf32 else problem.a
    if letter not in depths:
        raise CannotReproduceError(f"{device.arch} has no matrix instruction for {problem}")
    return depths[letter]


def tuning_config(gemms: Sequence[BlasGemm], device: Device) -> str:
    by_type: dict[ProblemType, list[BlasGemm]] = defaultdict(list)
    for gemm in gemms:
        by_type[problem_type(gemm)].append(gemm)
    schedule, devices = _LIBRARIES[str(device.arch)]
    config = {
        "GlobalParameters": {
            "KernelTime": True,
            "NumElementsToValidate": 0,
            "DataInitTypeAlpha": 1,
            "DataInitTypeBeta": 0,
            "NumWarmups": 20,
            "EnqueuesPerSync": 20,
            "RotatingBufferSize": 512,
            "PrintWinnersOnly": True,
        },
        "BenchmarkProblems": [
            [_problem_keys(problem), _size_group(problem, alike, device)]
            for problem, alike in by_type.items()
        ],
        "LibraryLogic": {
            "ScheduleName": schedule,
            "ArchitectureName": device.arch,
            "DeviceNames": [f"Device {number}" for number in devices.split()],
            "LibraryType": "Equality",
        },
    }
    heading = "# Written by `rooflight reproduce`. Sizes are [M, N, batch, K], column-major.\n"
    return heading + dump_yaml(config, width=100)


def _bias_types(problem: ProblemType) -> list[str]:
    if problem.compute_type != "S":
        return []
    return ["S", problem.result] if problem.result in ("H", "B") else ["S"]


def _problem_keys(problem: ProblemType) -> dict[str, Any]:
    keys: dict[str, Any] = {
        "OperationType": "GEMM",
        "DataType": problem.data_type,
        "DestDataType": problem.result,
        "ComputeDataType": problem.compute_type,
        "HighPrecisionAccumulate": problem.a != problem.compute_type,
        "TransposeA": problem.transposes[0] == "T",
        "TransposeB": problem.transposes[1] == "T",
        "UseBeta": True,
        "Batched": True,
    }
    if problem.tf32:
        keys["F32XdlMathOp"] = "X"
    if problem.scaling:
        keys["UseScaleAB"] = problem.scaling.capitalize()
    # As in hipBLASLt's own files, whose kernels serve calls with and without an epilogue.
    if bias_types := _bias_types(problem):
        keys |= {"UseBias": 1, "BiasDataTypeList": bias_types, "UseScaleAlphaVec": 1}
        keys |= {"Activation": True, "ActivationType": "hipblaslt_all"}
    return keys


def _size_group(problem: ProblemType, gemms: Sequence[BlasGemm], device: Device) -> dict[str, Any]:
    units, depth = device.compute_units or 1, _instruction_depth(problem, device)
    tiles = {gemm: _candidate_tiles(gemm, units) for gemm in gemms}
    shapes = filter(None, map(_waves, sorted(set(itertools.chain(*tiles.values())))))
    splits = {split for gemm in gemms for split in _splits(gemm, tiles[gemm][0], units)}
    final: list[dict[str, Any]] = [
        {"ProblemSizes": [{"Exact": list(size)} for size in dict.fromkeys(g.size for g in gemms)]}
    ]
    if bias_types := _bias_types(problem):
        final += [{"BiasTypeArgs": bias_types[-1:]}, {"ActivationArgs": [[{"Enum": "none"}]]}]
    fork = {
        "MatrixInstruction": [[_SIDE, _SIDE, depth, 1, 1, *shape] for shape in shapes],
        "DepthU": [depth * unrolled for unrolled in ((2, 4, 8) if depth <= 16 else (1, 2, 4))],
        "GlobalSplitU": sorted(splits),
        "GlobalSplitUAlgorithm": ["MultipleBuffer"],
        "WorkGroupMapping": [1, 8],
        "PrefetchGlobalRead": [2],
        "PrefetchLocalRead": [1],
        "ScheduleIterAlg": [3],
        "1LDSBuffer": [1],
        "SourceSwap": [True],
        # TensileLite works these out for each tile.
        **{f"{name}{side}": [-1] for name in ("LdsPad", "LdsBlockSizePerPad") for side in "AB"},
        "TransposeLDS": [-1],
    }
    return {
        "InitialSolutionParameters": None,
        "BenchmarkCommonParameters": [{"KernelLanguage": ["Assembly"]}],
        "ForkParameters": [{name: values} for name, values in fork.items()],
        "BenchmarkJoinParameters": None,
        "BenchmarkFinalParameters": final,
    }


def _workgroups(gemm: BlasGemm, tile: _Tile) -> int:
    return -(-gemm.m // tile[0]) * -(-gemm.n // tile[1]) * (gemm.batch or 1)


def _candidate_tiles(gemm: BlasGemm, units: int) -> list[_Tile]:
    """The tiles that waste least of the last wave for the reuse they give, and the traced one."""

    def relative_time(tile: _Tile) -> float:
        waves = -(-_workgroups(gemm, tile) // units)
        return waves * (tile[0] * tile[1] + _HALF_RATE_SIDE * sum(tile) / 2)

    tiles = sorted(itertools.product(_TILE_SIDES, _TILE_SIDES), key=relative_time)[:_TILES_A_SIZE]
    traced = decode_kernel_name(gemm.kernel)
    if traced and traced.library == "tensile" and traced.tile_m and traced.tile_n:
        tiles.append((traced.tile_m, traced.tile_n))
    return tiles


def _waves(tile: _Tile) -> tuple[int, int, int, int] | None:
    """The instructions of a wave along M and N, and the waves along each, that make the tile."""
    for along_m, along_n in _WAVES:
        if tile[0] % (_SIDE * along_m) == tile[1] % (_SIDE * along_n) == 0:
            return tile[0] // (_SIDE * along_m), tile[1] // (_SIDE * along_n), along_m, along_n
    return None


def _splits(gemm: BlasGemm, tile: _Tile, units: int) -> list[int]:
    """K is split only where the tiles alone leave units idle."""
    most = min(2 * units // _workgroups(gemm, tile), gemm.k // _LEAST_SPLIT_DEPTH)
    return [split for split in (1, 2, 4, 8, 16) if split == 1 or split < most]
