"""Training a GPT-2, written the way a first version usually is. `rooflight demo` shows its trace.

Attention and GELU are spelled out, the vocabulary is an odd 50,257, AdamW has its defaults, and
the loss is read back in every step. Without a GPU it shrinks to a size that a CPU can run.

    python examples/train_gpt.py trace.json.gz
    rooflight report trace.json.gz
"""

import sys

import torch
from torch import nn
from torch.profiler import profile, schedule

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
VOCABULARY, WIDTH, HEADS, LAYERS = (50_257, 1024, 16, 6) if DEVICE == "cuda" else (257, 64, 2, 1)
BATCH, LENGTH = (8, 1024) if DEVICE == "cuda" else (1, 64)


def gelu(x):
    return 0.5 * x * (1 + torch.tanh(0.79788456 * (x + 0.044715 * x * x * x)))


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.out = nn.Linear(WIDTH, WIDTH)

    def forward(self, x, future):
        q, k, v = (
            part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in self.qkv(x).chunk(3, -1)
        )
        scores = q @ k.transpose(-2, -1) / q.shape[-1] ** 0.5
        weights = scores.masked_fill(future, -torch.inf).softmax(-1)
        return self.out((weights @ v).transpose(1, 2).flatten(2))


class MLP(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(WIDTH, 4 * WIDTH)
        self.down = nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        return self.down(gelu(self.up(x)))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention_norm, self.attention = nn.LayerNorm(WIDTH), Attention()
        self.mlp_norm, self.mlp = nn.LayerNorm(WIDTH), MLP()

    def forward(self, x, future):
        x = x + self.attention(self.attention_norm(x), future)
        return x + self.mlp(self.mlp_norm(x))


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Parameter(torch.zeros(LENGTH, WIDTH))
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.register_buffer("future", torch.ones(LENGTH, LENGTH, dtype=torch.bool).triu(1))

    def forward(self, tokens):
        x = self.embedding(tokens) + self.positions
        for block in self.blocks:
            x = block(x, self.future)
        return self.head(self.norm(x))


def train_step(model, optimizer):
    tokens = torch.randint(VOCABULARY, (BATCH, LENGTH + 1)).to(DEVICE)
    with torch.autocast(DEVICE, torch.bfloat16):
        logits = model(tokens[:, :-1])
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.item()


def set_up():
    torch.manual_seed(0)
    model = GPT().to(DEVICE)
    return model, torch.optim.AdamW(model.parameters(), lr=1e-4)


def main(path):
    model, optimizer = set_up()
    steps = schedule(wait=2, warmup=2, active=3, repeat=1)
    with profile(schedule=steps, record_shapes=True, with_stack=True, profile_memory=True) as run:
        for _ in range(7):
            train_step(model, optimizer)
            run.step()
    run.export_chrome_trace(path)


if __name__ == "__main__":
    main(sys.argv[1])
