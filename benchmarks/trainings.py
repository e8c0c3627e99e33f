"""Small real trainings for watch.py: trainings.py TASK OPTIMIZER RATE SEED. It writes its losses to a file."""

import json
import pydoc_data.topics
import sys
from collections.abc import Callable

import numpy
import torch
from PIL import Image, ImageDraw
from torch import nn
from torch.nn import functional

task, kind, rate, seed = sys.argv[1], sys.argv[2], float(sys.argv[3]), int(sys.argv[4])
STEPS = 500
torch.manual_seed(seed)
Loss = Callable[[], torch.Tensor]


def mlp(*sizes: int) -> nn.Sequential:
    layers = [part for a, b in zip(sizes, sizes[1:], strict=False) for part in (nn.Linear(a, b), nn.ReLU())]  # noqa: RUF007
    return nn.Sequential(*layers[:-1])


def regression() -> list[tuple[nn.Module, Loss]]:
    net = mlp(4, 64, 64, 1)

    def loss() -> torch.Tensor:
        x = torch.randn(32, 4)
        return functional.mse_loss(net(x)[:, 0], x[:, 0].sin() * x[:, 1] + x[:, 2].abs() + 0.1 * torch.randn(32))

    return [(net, loss)]


def digits() -> list[tuple[nn.Module, Loss]]:
    labels, images = torch.randint(10, (2000,)), []
    for label in labels.tolist():
        image = Image.new("L", (16, 16))
        ImageDraw.Draw(image).text(tuple(torch.randint(5, (2,)).tolist()), str(label), fill=255)
        images.append(numpy.array(image.rotate(15 * torch.randn(1).item())) / 255)
    pixels = torch.tensor(numpy.array(images), dtype=torch.float32)[:, None]
    net = nn.Sequential(
        nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Conv2d(8, 16, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(576, 10)
    )

    def loss() -> torch.Tensor:
        batch = torch.randint(2000, (32,))
        return functional.cross_entropy(net(pixels[batch] + 0.2 * torch.randn(32, 1, 16, 16)), labels[batch])

    return [(net, loss)]


def text() -> list[tuple[nn.Module, Loss]]:
    """Python's own reference manual, byte by byte."""
    corpus = torch.tensor(list("".join(pydoc_data.topics.topics.values()).encode("ascii", "ignore")))
    blocks = [nn.TransformerEncoderLayer(32, 2, 64, 0.0, batch_first=True, norm_first=True) for _ in range(2)]
    net = nn.ModuleList([nn.Embedding(128, 32), nn.Embedding(32, 32), *blocks, nn.Linear(32, 128)])
    mask = nn.Transformer.generate_square_subsequent_mask(32)

    def loss() -> torch.Tensor:
        window = corpus[torch.randint(len(corpus) - 33, (8, 1)) + torch.arange(33)]
        x = net[0](window[:, :-1]) + net[1].weight
        for block in blocks:
            x = block(x, mask)
        return functional.cross_entropy(net[-1](x).flatten(0, 1), window[:, 1:].flatten())

    return [(net, loss)]


def gan() -> list[tuple[nn.Module, Loss]]:
    maker, judge = mlp(4, 32, 2), mlp(2, 32, 32, 1)

    def judging() -> torch.Tensor:
        angles = torch.randint(8, (64,)) * torch.pi / 4
        real = 2 * torch.stack([angles.cos(), angles.sin()], 1) + 0.05 * torch.randn(64, 2)
        return (
            functional.softplus(-judge(real)) + functional.softplus(judge(maker(torch.randn(64, 4)).detach()))
        ).mean()

    return [(judge, judging), (maker, lambda: functional.softplus(-judge(maker(torch.randn(64, 4)))).mean())]


def reinforce() -> list[tuple[nn.Module, Loss]]:
    """A walk to the origin, with returns that nobody has normalised."""
    policy = mlp(1, 32, 2)

    def loss() -> torch.Tensor:
        place, total, chosen = 5 * torch.randn(4, 1), torch.zeros(4), torch.zeros(4)
        for _ in range(12):
            moves = torch.distributions.Categorical(logits=policy(place))
            move = moves.sample()
            place, chosen = place + 2 * move[:, None] - 1, chosen + moves.log_prob(move)
            total += 5 - place[:, 0].abs()
        return -(total * chosen).mean()

    return [(policy, loss)]


parts = globals()[task]()
make = {"sgd": lambda p: torch.optim.SGD(p, rate, momentum=0.9), "adam": lambda p: torch.optim.Adam(p, rate)}[kind]
optimizers = [make(net.parameters()) for net, _ in parts]
warm_ups = [torch.optim.lr_scheduler.LambdaLR(each, lambda step: min(1, (step + 1) / 250) ** 3) for each in optimizers]
losses = []
for _ in range(STEPS):
    for (_, loss_of), optimizer, warm_up in zip(parts, optimizers, warm_ups, strict=True):
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        optimizer.step()
        warm_up.step()
    losses.append(loss.item())
with open(f"{'-'.join(sys.argv[1:])}.json", "w") as file:
    json.dump(losses, file)
