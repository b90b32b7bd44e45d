"""Random programs that build tensors from slices and print elements, with numpy as their model."""

from dataclasses import dataclass
from math import prod

import numpy as np

WIDTHS = {"i1": 1, "i8": 8, "i16": 16, "i32": 32, "i64": 64, "index": 64}
RUN_TIME_NUMBER = 41


@dataclass
class Tensor:
    name: str
    # None where nothing was written.
    values: np.ndarray
    # Whether each element can be folded.
    folds: np.ndarray


class Function:
    def __init__(self, random, name, aggressive):
        self.random, self.name, self.aggressive = random, name, aggressive
        self.element = random.choice(list(WIDTHS))
        self.lines, self.printed, self.foldable, self.names = [], [], 0, 0
        shape = self.some_shape([4] * random.choice([0, 1, 1, 2, 2, 3]))
        self.block(self.tensor(shape, depth=2), depth=2)

    def text(self):
        body = "\n".join(self.lines)
        return f"func.func @{self.name}(%n: i64) {{\n{body}\n  return\n}}\n"

    def op(self, text):
        self.names += 1
        name = self.random.choice(["%{}", "%v{}", "%a.b-{}"]).format(self.names)
        location = self.random.choice(["", "", ' loc("f}.py":1:2)', " // %1 }"])
        self.lines.append(f"  {name} = {text}{location}")
        return name

    def type(self, shape):
        return "tensor<" + "".join(f"{size}x" for size in shape) + f"{self.element}>"

    def some_shape(self, limits):
        return tuple(self.random.randint(1, limit) for limit in limits)

    def number(self):
        half = 1 << WIDTHS[self.element] - 1
        return self.random.choice([-half, half - 1, 0, self.random.randrange(-half, half)])

    def literal(self, number):
        return ("true" if number else "false") if self.element == "i1" else str(number)

    def scalar(self):
        if self.element == "i64" or self.random.random() < 0.5:
            cast = "index_cast" if self.element == "index" else "trunci"
            name = (
                "%n"
                if self.element == "i64"
                else self.op(f"arith.{cast} %n : i64 to {self.element}")
            )
            return name, -1 if self.element == "i1" else RUN_TIME_NUMBER
        number = self.number()
        suffix = "" if self.element == "i1" else f" : {self.element}"
        return self.op(f"arith.constant {self.literal(number)}{suffix}"), number

    def known(self, text, shape, numbers, folds=True):
        name = self.op(f"{text} : {self.type(shape)}")
        return Tensor(name, np.array(numbers, object).reshape(shape), np.full(shape, folds))

    def leaf(self, shape):
        count = prod(shape)
        form = self.random.choice(["list", "hex", "splat", "elements", "empty", "tensor.splat"])
        if form == "empty":
            return self.known("tensor.empty()", shape, [None] * count, False)
        if form == "elements":
            names, numbers = zip(*(self.scalar() for _ in range(count)), strict=True)
            return self.known(f"tensor.from_elements {', '.join(names)}", shape, numbers)
        if form == "tensor.splat":
            name, number = self.scalar()
            return self.known(f"tensor.splat {name}", shape, [number] * count, self.aggressive)
        numbers = (
            [self.number()] * count if form == "splat" else [self.number() for _ in range(count)]
        )
        if form == "splat":
            body = self.literal(numbers[0])
        elif form == "hex":
            body = f'"0x{self.raw(numbers).hex().upper()}"'
        else:
            words = np.array([self.literal(number) for number in numbers]).reshape(shape)
            body = str(words.tolist()).replace("'", "")
        return self.known(f"arith.constant dense<{body}>", shape, numbers)

    def raw(self, numbers):
        if self.element == "i1":
            return np.packbits(np.array(numbers) != 0, bitorder="little").tobytes()
        return np.array(numbers, f"<i{WIDTHS[self.element] // 8}").tobytes()

    def tensor(self, shape, depth):
        if not shape or not depth:
            return self.leaf(shape)
        tensor = self.view(shape, depth) if self.random.random() < 0.25 else self.leaf(shape)
        for _ in range(self.random.choice([1, 2, 3, 16] if depth == 2 else [0, 1, 2])):
            tensor = self.insert(tensor, depth)
        return tensor

    def concat(self, shape, depth):
        axis = self.random.randrange(len(shape))
        cuts = sorted(self.random.sample(range(1, shape[axis]), self.random.randrange(shape[axis])))
        sizes = np.diff([0, *cuts, shape[axis]]).tolist()
        inputs = [
            self.tensor((*shape[:axis], size, *shape[axis + 1 :]), depth - 1) for size in sizes
        ]
        types = ", ".join(self.type(piece.values.shape) for piece in inputs)
        name = self.op(
            f"tensor.concat dim({axis}) {', '.join(piece.name for piece in inputs)} : "
            f"({types}) -> {self.type(shape)}"
        )
        folds = np.concatenate([piece.folds for piece in inputs], axis) & self.aggressive
        return Tensor(name, np.concatenate([piece.values for piece in inputs], axis), folds)

    def view(self, shape, depth):
        if self.random.random() < 0.4:
            return self.concat(shape, depth)
        if len(shape) > 1 and self.random.random() < 0.5:
            flat = self.tensor((prod(shape),), depth - 1)
            text = (
                f"tensor.expand_shape {flat.name} [{list(range(len(shape)))}] "
                f"output_shape {list(shape)} : {self.type(flat.values.shape)} into"
            )
            values, folds = flat.values.reshape(shape), flat.folds.reshape(shape)
        else:
            stride = self.random.randint(1, 2)
            # LLVM 19 cannot lower a slice that drops one axis of size 1 and keeps another.
            dropped = [] if 1 in shape else [1]
            whole = self.leaf((*[2] * len(dropped), *(size * stride + 1 for size in shape)))
            rank = len(shape)
            text = (
                f"tensor.extract_slice {whole.name}{dropped + [1] * rank} {[*dropped, *shape]} "
                f"{dropped + [stride] * rank} : {self.type(whole.values.shape)} to"
            )
            where = (*dropped, *[slice(1, None, stride)] * rank)
            values, folds = whole.values[where], whole.folds[where]
        return Tensor(self.op(f"{text} {self.type(shape)}"), values, folds & self.aggressive)

    def insert(self, into, depth):
        shape = into.values.shape
        stride = 2 if self.random.random() < 0.04 else 1
        sizes = self.some_shape([(size - 1) // stride + 1 for size in shape])
        offsets = [
            self.random.randint(0, whole - (size - 1) * stride - 1)
            for whole, size in zip(shape, sizes, strict=True)
        ]
        source = self.tensor(sizes, depth - 1)
        written, is_static = list(map(str, offsets)), stride == 1
        if self.random.random() < 0.05:
            written[-1] = self.op(f"arith.constant {offsets[-1]} : index")
            is_static &= self.aggressive
        name = self.op(
            f"tensor.insert_slice {source.name} into {into.name}[{', '.join(written)}] "
            f"{list(sizes)} {[stride] * len(shape)}\n"
            f"      : {self.type(sizes)} into {self.type(shape)}"
        )
        where = tuple(
            slice(offset, offset + (size - 1) * stride + 1, stride)
            for offset, size in zip(offsets, sizes, strict=True)
        )
        values, folds = into.values.copy(), into.folds.copy()
        values[where], folds[where] = source.values, source.folds
        return Tensor(name, values, folds & is_static)

    def block(self, tensor, depth):
        for _ in range(self.random.randint(2, 4)):
            if depth and self.random.random() < 0.3:
                self.region(tensor, depth)
            else:
                self.read(tensor)

    def region(self, tensor, depth):
        """Runs once. Its names are free again afterwards, so siblings reuse them."""
        if self.random.random() < 0.5:
            self.lines.append(f"  scf.if {self.op('arith.constant true')} {{")
        else:
            zero, one = (self.op(f"arith.constant {number} : index") for number in (0, 1))
            self.lines.append(f"  scf.for %i{depth} = {zero} to {one} step {one} {{")
        names = self.names
        self.block(self.insert(tensor, 1) if tensor.values.ndim else tensor, depth - 1)
        self.lines.append("  }")
        self.names = names

    def read(self, tensor):
        index = tuple(self.random.randrange(size) for size in tensor.values.shape)
        if tensor.values[index] is None:
            return
        indices = ", ".join(self.op(f"arith.constant {at} : index") for at in index)
        name = self.op(
            f"tensor.extract {tensor.name}[{indices}] : {self.type(tensor.values.shape)}"
        )
        if self.element != "i64":
            cast = "index_cast" if self.element == "index" else "extsi"
            name = self.op(f"arith.{cast} {name} : {self.element} to i64")
        self.lines.append(f"  func.call @print({name}) : (i64) -> ()")
        self.printed.append(tensor.values[index])
        self.foldable += bool(tensor.folds[index])


def module(random, functions, *, aggressive):
    """The text, the numbers that it prints, and how many of its extracts can be folded."""
    made = [Function(random, f"f{number}", aggressive) for number in range(functions)]
    calls = "".join(f"  call @{function.name}(%n) : (i64) -> ()\n" for function in made)
    text = "".join(function.text() for function in made) + (
        "func.func private @printI64(i64)\n"
        "func.func private @printNewline()\n"
        "func.func @print(%n: i64) {\n"
        "  call @printI64(%n) : (i64) -> ()\n"
        "  call @printNewline() : () -> ()\n"
        "  return\n}\n"
        f"func.func @main() {{\n  %n = arith.constant {RUN_TIME_NUMBER} : i64\n"
        f"{calls}  return\n}}\n"
    )
    printed = [number for function in made for number in function.printed]
    return text, printed, sum(function.foldable for function in made)
