"""mmengine's Runner, with a --resume as OpenMMLab's tools have it."""

import argparse

import torch
from mmengine.model import BaseModel
from mmengine.runner import Runner


class Model(BaseModel):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.ReLU(), torch.nn.Linear(16, 2))

    def forward(self, inputs, labels, mode):
        return {"loss": torch.nn.functional.cross_entropy(self.layers(inputs), labels)}


parser = argparse.ArgumentParser()
parser.add_argument("--resume", action="store_true")
torch.manual_seed(0)
rows = [{"inputs": row, "labels": (row.sum() > 0).long()} for row in torch.randn(160, 8)]
sampler, collate = {"type": "DefaultSampler", "shuffle": True}, {"type": "default_collate"}
Runner(
    model=Model(),
    work_dir="work_dir",
    train_dataloader={"dataset": rows, "batch_size": 8, "sampler": sampler, "collate_fn": collate},
    optim_wrapper={"optimizer": {"type": "SGD", "lr": 0.05, "momentum": 0.9}},
    param_scheduler={"type": "MultiStepLR", "milestones": [3]},
    train_cfg={"by_epoch": True, "max_epochs": 4},
    default_hooks={"checkpoint": {"type": "CheckpointHook", "interval": 1, "max_keep_ckpts": 2}},
    randomness={"seed": 0},
    resume=parser.parse_args().resume,
).train()
