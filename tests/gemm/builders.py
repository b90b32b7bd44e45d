"""Small TensileLite files, and an independent reading of them through PyYAML."""

import yaml
from support.needs import shared_path

PROBLEM = {
    "OperationType": "GEMM",
    "DataType": 4,
    "DestDataType": 4,
    "ComputeDataType": 0,
    "HighPrecisionAccumulate": True,
    "TransposeA": True,
    "TransposeB": False,
    "Batched": True,
}
LEGACY = {
    "None/StaticGrid": {"StreamK": 0},
    "DataParallel/StaticGrid": {"StreamK": 3, "StreamKForceDPOnly": 1},
    "StreamK/StaticGrid": {"StreamK": 3},
    "StreamK/DynamicWorkQueue": {"StreamK": 4},
    "StreamK/Hybrid": {"StreamK": 5},
}
POLICIES = list(LEGACY)


def real(relative):
    return shared_path(f"data/tensile/{relative}")


def canonical(policy):
    return dict(zip(("TileProcessingStrategy", "WorkAssignment"), policy.split("/"), strict=True))


def solution(**keys):
    return {"MacroTile0": 128, "MacroTile1": 64, "DepthU": 32, **keys}


def logic(solutions, rows=None, *, defaults=None, kind="Equality", **top):
    """Dict form. Unless `rows` are given, solution i serves the size M = i + 1."""
    if rows is None and kind not in ("FreeSize", "Prediction"):
        rows = [[[at + 1, 8, 1, 8], [at, 1.0]] for at in range(len(solutions))]
    return {
        "MinimumRequiredVersion": "5.0.0",
        "ScheduleName": "aquavanjaram",
        "ArchitectureName": "gfx942",
        "DeviceNames": ["Device 0049"],
        "ProblemType": dict(PROBLEM),
        **({} if defaults is None else {"DefaultSolution": defaults}),
        "Solutions": [{"SolutionIndex": at, **one} for at, one in enumerate(solutions)],
        "IndexOrder": [2, 3, 0, 1],
        "ExactLogic": rows,
        "RangeLogic": None,
        "PerfMetric": "DeviceEfficiency",
        "LibraryType": kind,
        **top,
    }


def as_list(data):
    keys = "ScheduleName ArchitectureName DeviceNames ProblemType Solutions IndexOrder ExactLogic"
    items = [{"MinimumRequiredVersion": "4.33.0"}, *(data[key] for key in keys.split())]
    items += [None, None, data["PerfMetric"], data["LibraryType"]]
    return items + ([data["DefaultSolution"]] if "DefaultSolution" in data else [])


def config(*groups, **top):
    """Each group is its list of fork entries, or a whole size group."""
    whole = [{"ForkParameters": one} if isinstance(one, list) else one for one in groups]
    return {"BenchmarkProblems": [[dict(PROBLEM), *whole]], **top}


def runtime(mappings, table=None, **extra):
    solutions = [
        {
            "name": f"kernel{mapping.get('depthU', 32)}_SK3",
            "index": at,
            "sizeMapping": {"macroTile": [128, 64, 1], "depthU": 32, **mapping},
            **extra,
        }
        for at, mapping in enumerate(mappings)
    ]
    table = table or [
        {"key": [at + 1, 8], "index": at, "speed": 1.0} for at in range(len(mappings))
    ]
    matching = {"type": "Matching", "distance": "Equality", "table": table}
    row = {"predicate": {"type": "TruePred"}, "library": matching}
    return {"solutions": solutions, "library": {"type": "Hardware", "rows": [row]}}


def save(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.dump(data, Dumper=yaml.CSafeDumper, default_flow_style=None))
    return path


def load(path):
    return yaml.load(path.read_text(), yaml.CSafeLoader)


def part(data, name):
    """A top-level value of a logic file in either form."""
    if isinstance(data, dict):
        return data.get(name)
    position = {"Solutions": 5, "ExactLogic": 7, "DefaultSolution": 12}[name]
    return data[position] if position < len(data) else None


def full_solutions(data):
    """The solutions of a logic file with its defaults written in. Their own spelling wins."""
    solutions = []
    for keys in part(data, "Solutions"):
        inherited = dict(part(data, "DefaultSolution") or {})
        if "TileProcessingStrategy" in keys:
            inherited.pop("StreamK", None)
        solutions.append(inherited | keys)
    return solutions


def policy_of(keys):
    if "StreamK" not in keys:
        return f"{keys.get('TileProcessingStrategy')}/{keys.get('WorkAssignment', 'StaticGrid')}"
    if keys.get("StreamKForceDPOnly"):
        assert keys["StreamK"] == 3
        return "DataParallel/StaticGrid"
    return next(policy for policy in POLICIES if LEGACY[policy] == {"StreamK": keys["StreamK"]})
