"""In the style of PyTorch's ImageNet example: --resume PATH beside --pretrained, and a copy of the best file."""

import argparse
import os
import shutil

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=4)
parser.add_argument("--start-epoch", type=int, default=0, help="manual epoch number (useful on restarts)")
parser.add_argument("--resume", default="", metavar="PATH")
parser.add_argument("--pretrained", action="store_true")
args = parser.parse_args()
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.BatchNorm1d(16), torch.nn.Linear(16, 2))
optimizer = torch.optim.SGD(model.parameters(), 0.05, 0.9)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
parts = {"state_dict": model, "optimizer": optimizer, "scheduler": scheduler}
loader = torch.utils.data.DataLoader(torch.randn(160, 8), 8, shuffle=True, num_workers=1)
if os.path.isfile(args.resume):
    saved = torch.load(args.resume)
    args.start_epoch = saved["epoch"]
    for name, part in parts.items():
        part.load_state_dict(saved[name])
for epoch in range(args.start_epoch, args.epochs):
    for batch in loader:
        loss = torch.nn.functional.cross_entropy(model(batch), (batch.sum(1) > 0).long())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    scheduler.step()
    torch.save({"epoch": epoch + 1, **{name: part.state_dict() for name, part in parts.items()}}, "checkpoint.pth.tar")
    shutil.copyfile("checkpoint.pth.tar", "model_best.pth.tar")
