"""Prints what torch.compile made of three ways to compile a loop, and the weights that came out."""

import json

import torch
from torch._dynamo.utils import counters

torch.manual_seed(0)
model = torch.nn.Linear(8, 1)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
graphs = []


def backend(graph, inputs):
    graphs.append(len(graph.graph.nodes))
    return graph


def step(forward, update):
    optimizer.zero_grad()
    forward(torch.randn(4, 8)).pow(2).mean().backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    update()


for run, forward, update in (
    (step, torch.compile(model, backend=backend, fullgraph=True), optimizer.step),
    (step, model, torch.compile(lambda: optimizer.step(), backend=backend)),
    (torch.compile(step, backend=backend), model, optimizer.step),
):
    for _ in range(3):
        run(forward, update)
print(json.dumps({"graphs": graphs, "breaks": sum(counters["graph_break"].values()), "weights": model.weight.tolist()}))
