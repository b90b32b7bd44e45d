"""JAX profiles, written in protobuf's wire format with the field numbers of XLA's own schemas."""

import itertools
import json

TYPES = {"pred": 1, "s8": 2, "s32": 4, "u8": 6, "f32": 11, "bf16": 16}
H100 = {
    "device_vendor": "Nvidia",
    "core_count": 132,
    "memory_size": 85_017_493_504,
    "compute_cap_major": 9,
    "compute_cap_minor": 0,
}


def varint(number):
    number, out = number % 2**64, bytearray()
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    return bytes([*out, number])


def message(*fields):
    """Pairs of a field's number and its value: a number, text, bytes, or a list of those."""
    out = b""
    for number, values in fields:
        for value in values if isinstance(values, list | tuple) else [values]:
            if isinstance(value, int):
                out += varint(number << 3) + varint(value)
            else:
                data = value.encode() if isinstance(value, str) else value
                out += varint(number << 3 | 2) + varint(len(data)) + data
    return out


def _read_varint(data, place):
    number = shift = 0
    while data[place] > 127:
        number, shift, place = number | (data[place] & 127) << shift, shift + 7, place + 1
    return number | data[place] << shift, place + 1


def _fields(data):
    """Each field's tag, value and bytes. An IndexError says that it is no message."""
    place = 0
    while (start := place) < len(data):
        tag, place = _read_varint(data, place)
        if tag & 7 in (0, 2):
            value, place = _read_varint(data, place)
        if tag & 7:
            size = value if tag & 7 == 2 else {1: 8, 5: 4}.get(tag & 7, len(data))
            value, place = data[place : place + size], place + size
        if place > len(data):
            raise IndexError
        yield tag, value, data[start:place]


def mutated(data, chance):
    """Still valid protobuf, with one field at any depth dropped, repeated or changed."""
    try:
        found = list(_fields(data))
    except IndexError:
        found = []
    if not found:
        return chance.choice([b"", data[: len(data) // 2], data * 2, b"?" * len(data)])
    parts = [written for _, _, written in found]
    (place,) = chance.choices(range(len(found)), [len(part) ** 0.7 for part in parts])
    tag, value, written = found[place]
    if tag & 7 not in (0, 2) or chance.random() < 0.08:
        parts[place] = written * chance.choice([0, 2])
    elif tag & 7 == 0:
        odd = [0, 1, -1, 2**31, 2**57, 2**62, 2**63, value + 1, value * 1000, value // 2]
        parts[place] = message((tag >> 3, chance.choice(odd)))
    else:
        parts[place] = message((tag >> 3, mutated(value, chance)))
    return b"".join(parts)


def shape(written):
    """Of text such as "bf16 8 16", or of a tuple of those."""
    if isinstance(written, tuple):
        return message((2, 13), (4, [shape(member) for member in written]))
    kind, *sizes = written.split()
    layout = message((1, list(reversed(range(len(sizes))))))
    return message((2, TYPES[kind]), (3, list(map(int, sizes))), (5, layout))


def dot_axes(lhs, rhs, batch=()):
    return 30, message((1, lhs), (2, rhs), (3, list(batch)), (4, list(batch)))


def gemm_config(lhs, rhs, batch=(), precision="DEFAULT"):
    axes = {
        "lhs_contracting_dimensions": [str(lhs)],
        "rhs_contracting_dimensions": [str(rhs)],
        "lhs_batch_dimensions": list(map(str, batch)),
        "rhs_batch_dimensions": list(map(str, batch)),
    }
    config = {
        "dot_dimension_numbers": axes,
        "precision_config": {"operand_precision": [precision] * 2, "algorithm": "ALG_UNSET"},
    }
    return 43, json.dumps({"gemm_backend_config": config})


class Computation:
    def __init__(self, program):
        self.program, self.id, self.steps, self.parameters = program, next(program.ids), [], 0
        program.computations.append(self)

    def add(self, opcode, result, *operands, name=None, scope="", called=(), more=()):
        """Gives the new instruction's id. The last one added is the root."""
        self.root = next(self.program.ids)
        self.steps.append(
            message(
                (1, name or f"{opcode}.{self.root}"),
                (2, opcode),
                (3, shape(result)),
                (7, message((2, scope))),
                (35, self.root),
                (36, operands),
                (38, [computation.id for computation in called]),
                *more,
            )
        )
        return self.root

    def parameter(self, result, path=""):
        self.parameters += 1
        return self.add("parameter", result, scope=path, more=[(9, self.parameters - 1)])

    def fusion(self, name, opcodes, result, operands, scope=""):
        """`operands` maps ids to shapes. Each opcode takes the one before, the first them all."""
        body = Computation(self.program)
        last = [body.parameter(written) for written in operands.values()]
        for opcode in opcodes.split():
            last = [body.add(opcode, result, *last)]
        return self.add("fusion", result, *operands, name=name, scope=scope, called=[body])

    def cublas(self, name, result, a, b, config, scope=""):
        more = [(28, "__cublas$gemm"), config]
        call = self.add(
            "custom-call", (result, "s8 4194304"), a, b, name=name, scope=scope, more=more
        )
        return self.add("get-tuple-element", result, call)


class Program:
    def __init__(self, name="step"):
        self.name, self.ids, self.computations = name, itertools.count(1), []
        self.entry = Computation(self)

    def computation(self):
        return Computation(self)

    def encoded(self):
        parts = [message((2, c.steps), (5, c.id), (6, c.root)) for c in self.computations]
        return message((1, message((1, f"jit_{self.name}"), (3, parts), (6, self.entry.id))))


class Plane:
    def __init__(self, name, **stats):
        self.name, self.stats, self.lines, self.names, self.stat_names = name, stats, {}, {}, {}

    def event(self, line, name, start_us, dur_us, **stats):
        number = self.names.setdefault(name, len(self.names) + 1)
        times = (2, round(start_us * 1e6)), (3, round(dur_us * 1e6))
        self.lines.setdefault(line, []).append(message((1, number), *times, (4, self.of(stats))))

    def of(self, stats):
        fields = {int: 4, str: 5, bytes: 6}
        return [
            message(
                (1, self.stat_names.setdefault(key, len(self.stat_names) + 1)),
                (fields[type(value)], value),
            )
            for key, value in stats.items()
        ]

    def encoded(self, event_stats=None):
        kinds = [
            message(
                (1, n), (2, message((2, name), (5, self.of((event_stats or {}).get(name, {})))))
            )
            for name, n in self.names.items()
        ]
        own = self.of(self.stats)
        stats = [message((1, n), (2, message((2, name)))) for name, n in self.stat_names.items()]
        lines = [
            message((1, n), (2, name), (4, events)) for (n, name), events in self.lines.items()
        ]
        return message((2, self.name), (3, lines), (4, kinds), (5, stats), (6, own))


PYTHON = (1, "python")


class Profile:
    """One thread that drives an H100, as XLA's CUPTI collector writes it. Times are in us."""

    def __init__(self):
        self.host, self.gpu = Plane("/host:CPU"), Plane("/device:GPU:0", **H100)
        self.programs, self.correlations = [], itertools.count(1)
        self.now = self.gpu_free = 100.0

    def _on_gpu(self, name, dur, stream, correlation, **stats):
        start = max(self.now + 5, self.gpu_free + 1)
        line = (stream, f"Stream #{stream}")
        self.gpu.event(line, name, start, dur, correlation_id=correlation, **stats)
        self.gpu_free = start + dur

    def run(self, program, kernels, *, graph=False, named=True, launch_us=5):
        """`kernels` lists (instruction, time), or with a kernel's name and a stream as well.

        Unless they are `named`, those of a `graph` give their command buffer as their instruction.
        """
        if program not in self.programs:
            self.programs.append(program)
        began, correlation = self.now, next(self.correlations)
        self.now += 30
        for hlo_op, dur, *rest in kernels:
            name, stream = rest or (hlo_op.replace(".", "_"), 7)
            stated = hlo_op if named else "command_buffer_2"
            stats = {"hlo_op": stated, "program_id": self.programs.index(program) + 1}
            if not graph:
                correlation = next(self.correlations)
                self.host.event(PYTHON, hlo_op, self.now, launch_us)
                self.host.event(PYTHON, name, self.now + 1, 3, correlation_id=correlation, **stats)
                self.now += launch_us
            details = "regs:32 grid:132,1,1 block:128,1,1"
            self._on_gpu(name, dur, stream, correlation, kernel_details=details, **stats)
        if graph:
            name = "cuGraphLaunch (CudaGraph:3)"
            self.host.event(PYTHON, name, self.now, 4, correlation_id=correlation)
        self.now += 10
        module = f"jit_{program.name}:XLA GPU module"
        self.host.event(PYTHON, module, began + 25, self.now - began - 26)
        self.host.event(PYTHON, f"PjitFunction({program.name})", began, self.now - began)
        self.now += 2

    def copy(self, direction, size, dur):
        """From a helper thread, once the GPU's work is done."""
        correlation, resume = next(self.correlations), self.now
        self.now = max(self.now, self.gpu_free) + 5
        name, details = f"Memcpy{direction}", f"kind_src:device kind_dst:pinned size:{size} async:1"
        self.host.event((2, "tf_pjrt_thread_pool/2"), name, self.now, 3, correlation_id=correlation)
        self._on_gpu(name, dur, 9, correlation, memcpy_details=details)
        self.now = resume

    def wait(self, name="$api.py:3105 block_until_ready"):
        """Without a name, it leaves no event."""
        began, self.now = self.now, max(self.now, self.gpu_free) + 20
        if name:
            self.host.event(PYTHON, name, began, self.now - began)
        self.now += 2

    def read_back(self):
        self.copy("D2H", 4, 2)
        self.wait("np.asarray(jax.Array)")

    def python(self, name, dur):
        self.host.event(PYTHON, name, self.now, dur)
        self.now += dur + 2

    def steps(self, count):
        for number in range(count):
            began = self.now
            self.now += 1
            yield number
            self.host.event(PYTHON, "train", began, self.now - began, step_num=10 + number)

    def encoded(self):
        metadata = Plane("/host:metadata")
        protos = {
            f"jit_{program.name}({number})": {"Hlo Proto": program.encoded()}
            for number, program in enumerate(self.programs, 1)
        }
        metadata.names = {name: number for number, name in enumerate(protos, 1)}
        return message((1, [metadata.encoded(protos), self.gpu.encoded(), self.host.encoded()]))

    def save(self, folder, name="host.xplane.pb"):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(self.encoded())
        return folder / name


def attention_training(dtype="bf16", precision="DEFAULT"):
    """A program with a layer of unfused attention, forward and backward, and its kernels."""
    program, forward, backward = (
        Program(),
        "jit(step)/jvp(Model)",
        "jit(step)/transpose(jvp(Model))",
    )
    main, heads, scores = program.entry, f"{dtype} 64 2048 64", f"{dtype} 64 2048 2048"
    q, k, v, grad = (main.parameter(heads, name) for name in ("q", "k", "v", "grad"))

    def product(name, result, a, b, lhs, rhs, scope):
        config = gemm_config(lhs, rhs, [0], precision)
        return main.cublas(name, result, a, b, config, f"{scope}/layers_0/attn/dot_general")

    def fusion(name, opcodes, operands, scope):
        given = dict.fromkeys(operands, scores)
        return main.fusion(name, opcodes, scores, given, f"{scope}/layers_0/attn/div")

    logits = product("scores", scores, q, k, 2, 2, forward)
    p = fusion("softmax", "exponential reduce divide", [logits], forward)
    product("out", heads, p, v, 2, 1, forward)
    dv = product("dv", heads, p, grad, 1, 1, backward)
    dp = product("dp", scores, grad, v, 2, 2, backward)
    ds = fusion("ds", "multiply reduce subtract", [dp, p], backward)
    product("dq", heads, ds, k, 2, 1, backward)
    product("dk", heads, ds, q, 1, 1, backward)
    main.fusion("update", "subtract", heads, {v: heads, dv: heads}, "jit(step)/sub")
    names = ("scores", "softmax", "out", "dv", "dp", "ds", "dq", "dk")
    slowdown = 4 if dtype == "f32" else 1
    return program, [*((name, 500 * slowdown) for name in names), ("update", 20 * slowdown)]
