"""A solution's two names, computed from its parameters."""

import functools
import re
from collections.abc import Iterable, Mapping
from typing import Any

from rooflight.gemm.library.parameters import GLOBAL_DEFAULTS, WITHOUT_DEFAULT, names
from rooflight.gemm.policy import Policy
from rooflight.gemm.selectors import LOOP_ARGS, SUPPORT, handwritten_name, policy_in

KERNEL_NAME, SOLUTION_NAME = "KernelNameMin", "SolutionNameMin"

_NEVER_NAMED = names(
    """Activation{Alt,Fused} AssertAI{GreaterThanEqual,LessThanEqual} CustomKernel{,Name} DepthU
    DirectToLds InternalSupportParams KernelLanguage LocalReadVectorWidth{A,B} MagicDivAlg
    MatrixInstruction MaxLDS NoReject PostLoopStoreInNll SFCWGM Schedule{GlobalRead,LocalWrite}
    StreamKClusterMulticast UseCustomMainLoopSchedule WaveSeparateGlobalReadMetadata WaveSplitK
    WorkGroupReduction"""
)
NAMED = sorted({*GLOBAL_DEFAULTS, *WITHOUT_DEFAULT, "Kernel"}.difference(_NEVER_NAMED))
# Passed as arguments, so that solutions which differ only in these share a kernel.
LAUNCH_TIME = frozenset(
    names(
        """GlobalSplitU{Coalesced,WorkGroupMappingRoundRobin} StaggerU{,Mapping,Stride}
        WorkGroupMapping{,XCCGroup}"""
    )
)
_NAMED_ONLY_WHEN_ON = names(
    """DebugPersistentKernelLoopForever DebugStreamK LDSSegmentBRotate PrefetchGL2{Inc64Bit,SAddr}
    SpaceFillingAlgo StinkyTofuRegisterAllocation StreamKAtomic TDMFuse"""
)
_PREFIX = re.compile(r"(Cijk_\w+?)_MT\d+x\d+x")


def own_prefix(solutions: Iterable[Mapping[Any, Any]]) -> str | None:
    """The problem's part of these solutions' names. Its spelling drifts between releases."""
    stored = (
        str(solution.get(SOLUTION_NAME))
        for solution in solutions
        if handwritten_name(solution) is None
    )
    return next((found[1] for name in stored if (found := _PREFIX.match(name))), None)


def computed_names(solution: Mapping[Any, Any], prefix: str) -> dict[str, str]:
    """Both names of a normalised solution, or neither if it does not say what its tile is."""
    if custom := handwritten_name(solution):
        return {KERNEL_NAME: custom, SOLUTION_NAME: custom}
    if "MacroTile0" not in solution or "MacroTile1" not in solution:
        return {}
    keys = {**GLOBAL_DEFAULTS, **solution}
    policy, instruction = policy_in(keys), _instruction(keys)
    head = [prefix, f"MT{keys['MacroTile0']}x{keys['MacroTile1']}x{keys['DepthU']}", *instruction]
    head += ["CMS", "SN"] if keys["UseCustomMainLoopSchedule"] == 1 else ["SN"]
    if version := keys[SUPPORT][LOOP_ARGS]:
        head.append(f"PLAV{version}")

    left_out = _left_out(keys, policy) | {"ThreadTile" if instruction else "MIWaveTile"}
    keys["WorkGroupMappingXCC"] = chiplet_mapping_kind(keys, policy)
    tokens = {key: token(key, keys[key]) for key in NAMED if key in keys and key not in left_out}
    at_launch = LAUNCH_TIME | ({"GlobalSplitU"} if keys["GlobalSplitU"] else set())
    compiled = [text for key, text in tokens.items() if key not in at_launch]
    return {
        KERNEL_NAME: "_".join(head + compiled),
        SOLUTION_NAME: "_".join([*head, *tokens.values()]),
    }


def _instruction(keys: Mapping[Any, Any]) -> list[str]:
    if "MatrixInstM" in keys:
        return [f"MI{keys['MatrixInstM']}x{keys.get('MatrixInstN')}x{keys.get('MatrixInstB', 1)}"]
    match keys["MatrixInstruction"]:
        case [m, n, _, blocks, *_]:
            return [f"MI{m}x{n}x{blocks}"]
    return []


def _left_out(keys: Mapping[Any, Any], policy: Policy) -> set[str]:
    left_out = {key for key in _NAMED_ONLY_WHEN_ON if not keys.get(key)}
    if keys.get("ClusterAIDMapping") == -1:
        left_out.add("ClusterAIDMapping")
    if keys["GlobalSplitUAlgorithm"] != "MultipleBufferSingleKernel":
        left_out.add("MbskPrefetchMethod")
    if not policy.stream_k:
        left_out.add("StreamKFixupTreeReduction")
    if not policy.persistent:
        left_out |= {"WorkAssignment", "PersistentXCCMapping", "WorkQueueStealing"}
    return left_out


def chiplet_mapping_kind(keys: Mapping[Any, Any], policy: Policy) -> int:
    """The name says only which code `WorkGroupMappingXCC` needs; the value is an argument."""
    value = keys["WorkGroupMappingXCC"]
    if value == -1:
        return -1
    remapped_twice = policy.has_queue and keys["PersistentXCCMapping"]
    return 2 if remapped_twice and isinstance(value, int) and value > 1 else 1


def token(key: str, value: Any) -> str:
    if key == "ISA" and isinstance(value, list) and [type(part) for part in value] == [int] * 3:
        return f"ISA{value[0]}{value[1]}{value[2]:x}"
    return capitals(key) + _spelled(value)


@functools.lru_cache(maxsize=1024)
def capitals(text: str) -> str:
    return "".join(filter(str.isupper, text))


def _spelled(value: Any) -> str:
    if isinstance(value, int):
        return f"n{-value}" if value < 0 else f"{value:d}"
    if isinstance(value, float):
        return f"{value:.2f}".removesuffix(".00").replace(".", "p").replace("-", "n")
    if isinstance(value, list):
        return "_".join(map(_spelled, value))
    return capitals(value) if isinstance(value, str) else ""
