"""Small models with a switch for each fix. With every switch at its default they are well tuned."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


@dataclass(frozen=True)
class Sizes:
    batch: int
    tokens: int
    width: int
    head: int
    layers: int
    vocabulary: int
    images: int
    side: int
    channels: int


# The second set is for checking a change that was made with the first in view.
SIZES = {
    "first": Sizes(8, 1024, 1024, 64, 4, 32768, images=64, side=56, channels=128),
    "second": Sizes(3, 1536, 1792, 128, 3, 24576, images=40, side=80, channels=192),
    "cpu": Sizes(1, 384, 128, 32, 1, 512, images=2, side=16, channels=8),
}


class PlainNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x):
        wide = x.float()
        normed = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)
        return self.weight * normed.to(x.dtype)


def plain_gelu(x):
    return 0.5 * x * (1 + torch.tanh(0.79788456 * (x + 0.044715 * x.pow(3))))


def plain_attention(q, k, v):
    return (q @ k.transpose(-1, -2) * q.shape[-1] ** -0.5).softmax(-1) @ v


class Block(nn.Module):
    def __init__(self, sizes, attention, norm, activation):
        super().__init__()
        width, self.head = sizes.width, sizes.head
        self.attention, self.activation = attention, activation
        self.first_norm, self.second_norm = norm(width), norm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        q, k, v = (
            part.unflatten(-1, (-1, self.head)).transpose(1, 2)
            for part in self.qkv(self.first_norm(x)).chunk(3, -1)
        )
        x = x + self.out(self.attention(q, k, v).transpose(1, 2).flatten(2))
        return x + self.down(self.activation(self.up(self.second_norm(x))))


class Transformer(nn.Module):
    def __init__(
        self,
        sizes,
        *,
        attention=functional.scaled_dot_product_attention,
        norm=nn.LayerNorm,
        activation=functional.gelu,
        checkpointed=False,
        after_layer=None,
    ):
        super().__init__()
        self.checkpointed, self.after_layer = checkpointed, after_layer
        self.embedding = nn.Embedding(sizes.vocabulary, sizes.width)
        self.blocks = nn.ModuleList(
            Block(sizes, attention, norm, activation) for _ in range(sizes.layers)
        )
        self.head = nn.Linear(sizes.width, sizes.vocabulary, bias=False)

    def forward(self, ids):
        x = self.embedding(ids)
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False) if self.checkpointed else block(x)
            if self.after_layer:
                self.after_layer(x)
        return self.head(x)


def convolutions(sizes):
    channels = sizes.channels
    layers = [
        layer
        for _ in range(2 * sizes.layers)
        for layer in (
            nn.Conv2d(channels, channels, 3, padding=1, bias=False),
            nn.BatchNorm2d(channels),
            nn.ReLU(),
        )
    ]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 16))


def inference(model, inputs):
    @torch.no_grad()
    def step():
        return model(inputs)

    return step


def training(model, inputs, labels, *, autocast=False, optimizer=torch.optim.AdamW, **options):
    update = optimizer(model.parameters(), lr=1e-5, **(options or {"fused": True}))

    def step():
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=autocast):
            loss = functional.cross_entropy(model(inputs).flatten(0, -2), labels.flatten())
        loss.backward()
        update.step()
        update.zero_grad()

    return step
