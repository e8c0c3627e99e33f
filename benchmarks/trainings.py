"""Small real trainings for watch.py: trainings.py TASK OPTIMIZER RATE SEED. It writes its losses to a file."""

import functools
import json
import math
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


def values() -> list[tuple[nn.Module, Loss]]:
    """Q-learning on a chain: the targets grow as the values do, and so does the loss."""
    net, earlier = mlp(1, 32, 2), mlp(1, 32, 2)

    def loss() -> torch.Tensor:
        if len(losses) % 10 == 0:
            earlier.load_state_dict(net.state_dict())
        place, move = torch.rand(32, 1), torch.randint(2, (32, 1))
        after, is_over = (place + 0.2 * move - 0.1).clamp(0, 1), torch.rand(32, 1) < 0.02
        target = after + 0.99 * ~is_over * earlier(after).detach().amax(1, keepdim=True)
        return functional.mse_loss(net(place).gather(1, move), target)

    return [(net, loss)]


def curriculum() -> list[tuple[nn.Module, Loss]]:
    """Two classes at first, and two more every 100 steps."""
    net, teacher = mlp(16, 64, 10), torch.randn(16, 10)

    def loss() -> torch.Tensor:
        x, classes = torch.randn(64, 16), 2 + 2 * (len(losses) // 100)
        return functional.cross_entropy(net(x), (x @ teacher)[:, :classes].argmax(1))

    return [(net, loss)]


def stages() -> list[tuple[nn.Module, Loss]]:
    """Halfway, a second term with a large weight joins the loss."""
    net = mlp(4, 64, 2)

    def loss() -> torch.Tensor:
        x = torch.randn(32, 4)
        errors = (net(x) - torch.stack([x[:, 0].sin(), x[:, 1] * x[:, 2]], 1)).pow(2).mean(0)
        return errors[0] + 20 * errors[1] * (len(losses) >= STEPS // 2)

    return [(net, loss)]


def restarts() -> list[tuple[nn.Module, Loss]]:
    return digits()


def schedule(step: int) -> float:
    if task == "restarts":
        return (1 + math.cos(math.pi * (step % 150) / 150)) / 2
    return min(1, (step + 1) / 250) ** 3 if kind != "sudden" else 1


parts = globals()[task]()
# "clipped" is Adam with clipping, and "sudden" is that with no warm-up.
make = functools.partial(torch.optim.SGD, momentum=0.9) if kind == "sgd" else torch.optim.Adam
optimizers = [make(net.parameters(), rate) for net, _ in parts]
warm_ups = [torch.optim.lr_scheduler.LambdaLR(each, schedule) for each in optimizers]
losses: list[float] = []
for _ in range(STEPS):
    for (net, loss_of), optimizer, warm_up in zip(parts, optimizers, warm_ups, strict=True):
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        if kind in ("clipped", "sudden"):
            nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        optimizer.step()
        warm_up.step()
    losses.append(loss.item())
with open(f"{'-'.join(sys.argv[1:])}.json", "w") as file:
    json.dump(losses, file)
