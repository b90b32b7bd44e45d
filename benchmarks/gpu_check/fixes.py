"""For each rule, a step that needs its fix, and the same step with the fix that it prints.

Each function takes the sizes and whether the fix is made, and gives the step. Tensors are made on
torch's default device.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

from gpu_check import models
from gpu_check.models import Transformer, inference, training


@dataclass(frozen=True)
class Fix:
    rule: str
    change: str
    make_step: Callable
    needs_gpu: bool


FIXES = {}


def fix(rule, change, *, needs_gpu=True):
    def register(make_step):
        FIXES[make_step.__name__] = Fix(rule, change, make_step, needs_gpu)
        return make_step

    return register


def _narrow():
    if not torch.cuda.is_available():
        return torch.float32
    has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if has_bf16 else torch.float16


def _ids(sizes):
    return torch.randint(sizes.vocabulary, (sizes.batch, sizes.tokens))


def _inferring(sizes, **switches):
    return inference(Transformer(sizes, **switches).to(_narrow()), _ids(sizes))


def _training(sizes, **switches):
    return training(Transformer(sizes, **switches).to(_narrow()), _ids(sizes), _ids(sizes))


def _images(sizes):
    return torch.randn(sizes.images, sizes.channels, sizes.side, sizes.side, dtype=_narrow())


@fix("unfused-attention", "scaled_dot_product_attention", needs_gpu=False)
def attention(sizes, fixed):
    return _inferring(sizes) if fixed else _inferring(sizes, attention=models.plain_attention)


@fix("unfused-attention", "The same, in training")
def attention_backward(sizes, fixed):
    return _training(sizes) if fixed else _training(sizes, attention=models.plain_attention)


@fix("fusable-chain", "torch.compile")
def chains(sizes, fixed):
    model = Transformer(sizes, norm=models.PlainNorm, activation=models.plain_gelu).to(_narrow())
    if fixed:
        for block in model.blocks:
            block.compile()
    return inference(model, _ids(sizes))


@fix("precision", "TF32")
def tf32(sizes, fixed):
    torch.set_float32_matmul_precision("high" if fixed else "highest")
    return inference(Transformer(sizes), _ids(sizes))


@fix("precision", "Autocast to BF16, from TF32")
def autocast(sizes, fixed):
    torch.set_float32_matmul_precision("high")
    return training(Transformer(sizes), _ids(sizes), _ids(sizes), autocast=fixed)


@fix("misaligned-gemm", "The vocabulary padded")
def padding(sizes, fixed):
    return _training(sizes if fixed else replace(sizes, vocabulary=sizes.vocabulary - 47))


@fix("layout-transposes", "channels_last")
def layout(sizes, fixed):
    order = torch.channels_last if fixed else torch.contiguous_format
    model = models.convolutions(sizes).to(_narrow(), memory_format=order)
    images = _images(sizes).contiguous(memory_format=order)
    return training(model, images, torch.randint(16, (sizes.images,)))


@fix("unfused-optimizer", "AdamW with fused=True", needs_gpu=False)
def optimizer(sizes, fixed):
    model = Transformer(replace(sizes, layers=2 * sizes.layers)).to(_narrow())
    ids = _ids(sizes)[: max(1, sizes.batch // 2)]
    return training(model, ids, ids, fused=fixed or None)


@fix("recompute", "No checkpointing", needs_gpu=False)
def checkpoints(sizes, fixed):
    return _training(sizes, checkpointed=not fixed)


@fix("below-roof", "Operands in one layout")
def strides(sizes, fixed):
    side = sizes.batch * sizes.tokens
    first, second = torch.randn(2, side, side, dtype=_narrow())
    other = second if fixed else second.t()
    return lambda: [(first + other) @ first[:, :256] for _ in range(4)]


@fix("launch-bound", "The step as a graph")
def graph(sizes, fixed):
    small = replace(sizes, batch=1, tokens=sizes.tokens // 8, width=sizes.width // 2)
    model, ids = Transformer(small).to(_narrow()), _ids(small)
    step = training(model, ids, ids, fused=True, capturable=True)
    if not fixed:
        return step
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        step()
    # The graph holds addresses only, so the step's tensors must outlive it.
    captured.step = step
    return captured.replay


def _check_finite(x):
    if not torch.isfinite(x[0, 0, 0]):
        raise FloatingPointError


@fix("blocking-readback", "No tensor in an `if`")
def readback(sizes, fixed):
    return _training(sizes, after_layer=_flag_finite if fixed else _check_finite)


def _flag_finite(x):
    return torch.isfinite(x[0, 0, 0])


def _wait(x):
    torch.cuda.synchronize()


@fix("blocking-sync", "No synchronize()")
def sync(sizes, fixed):
    return _training(sizes, after_layer=None if fixed else _wait)


@fix("host-copies", "Pinned memory, non_blocking=True")
def upload(sizes, fixed):
    model = models.convolutions(sizes).to(_narrow(), memory_format=torch.channels_last).eval()
    images = _images(sizes).contiguous(memory_format=torch.channels_last).cpu()
    images = images.pin_memory() if fixed else images

    @torch.no_grad()
    def step():
        return model(images.to("cuda", non_blocking=fixed))

    return step


@fix("allocator", "No empty_cache()")
def cache(sizes, fixed):
    train = _training(sizes)

    def step():
        train()
        if not fixed:
            torch.cuda.empty_cache()

    return step


def tokenize(text):
    return [zlib.crc32(text[start : start + 8]) % 512 for start in range(len(text))]


@fix("host-work", "Tokens cached", needs_gpu=False)
def tokens(sizes, fixed):
    infer = _inferring(sizes)
    text = np.random.default_rng(0).bytes(10 * sizes.batch * sizes.tokens)

    def step():
        if not fixed:
            tokenize(text)
        return infer()

    return step


class Samples(torch.utils.data.Dataset):
    """Each takes a few milliseconds, as decoding an image would."""

    def __init__(self, sizes):
        self.sizes = sizes

    def __len__(self):
        return 1_000_000

    def __getitem__(self, index):
        values = np.random.default_rng(index).integers(512, size=300 * self.sizes.tokens)
        return np.sort(values, kind="stable")[:: len(values) // self.sizes.tokens].copy()


@fix("data-loading", "DataLoader workers", needs_gpu=False)
def loader(sizes, fixed):
    on_gpu = torch.cuda.is_available()
    model = Transformer(sizes).to(_narrow())
    with torch.device("cpu"):
        batches = iter(
            torch.utils.data.DataLoader(
                Samples(sizes),
                sizes.batch,
                num_workers=(8 if on_gpu else 1) if fixed else 0,
                pin_memory=on_gpu,
                multiprocessing_context="fork" if fixed else None,
            )
        )
    ids = _ids(sizes)
    train = training(model, ids, ids)

    def step():
        ids.copy_(next(batches), non_blocking=True)
        train()

    return step
