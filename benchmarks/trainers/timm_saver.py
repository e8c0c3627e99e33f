"""timm's CheckpointSaver and resume_checkpoint, in a new dated folder at each start, as its own trainer has them."""

import argparse
import datetime

import timm.optim
import timm.scheduler
import timm.utils
import torch

parser = argparse.ArgumentParser()
parser.add_argument("--model", default="test_convnext")
parser.add_argument("--pretrained", action="store_true")
parser.add_argument("--initial-checkpoint", default="", help="Load this checkpoint into the model at the start")
parser.add_argument("--resume", default="", help="Resume the model and the optimizer from a checkpoint")
parser.add_argument("--no-resume-opt", action="store_true")
parser.add_argument("--epochs", type=int, default=5)
args = parser.parse_args()
torch.manual_seed(0)
model = timm.create_model(args.model, num_classes=2)
optimizer = timm.optim.create_optimizer_v2(model, "adamw", 1e-3)
scheduler = timm.scheduler.CosineLRScheduler(optimizer, args.epochs)
images = torch.randn(80, 3, 32, 32)
start = timm.models.resume_checkpoint(model, args.resume, optimizer) if args.resume else 0
folder = timm.utils.get_outdir("output/train", f"{datetime.datetime.now():%Y%m%d-%H%M%S}-convnext")
saver = timm.utils.CheckpointSaver(model, optimizer, args, checkpoint_dir=folder, decreasing=True, max_history=2)
for epoch in range(start, args.epochs):
    scheduler.step(epoch)
    for batch in images.chunk(10):
        loss = torch.nn.functional.cross_entropy(model(batch), (batch.mean((1, 2, 3)) > 0).long())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    saver.save_checkpoint(epoch, metric=loss.item())
