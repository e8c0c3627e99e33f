"""A plain Accelerate loop with `save_state`."""

import argparse
import os

import accelerate
import torch

parser = argparse.ArgumentParser()
parser.add_argument("--output_dir", default="out")
parser.add_argument("--num_epochs", type=int, default=3)
parser.add_argument("--resume_from_checkpoint", help="If the training should continue from a checkpoint folder.")
args = parser.parse_args()
accelerate.utils.set_seed(0)
accelerator = accelerate.Accelerator(cpu=True)
inputs = torch.randn(160, 8)
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(inputs, (inputs.sum(1) > 0).long()), 8)
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.ReLU(), torch.nn.Dropout(0.1), torch.nn.Linear(16, 2))
optimizer = torch.optim.AdamW(model.parameters(), 0.01)
scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.1, 60)
model, optimizer, loader, scheduler = accelerator.prepare(model, optimizer, loader, scheduler)
step = 0
if args.resume_from_checkpoint:
    accelerator.load_state(args.resume_from_checkpoint)
    step = int(os.path.basename(args.resume_from_checkpoint).removeprefix("step_"))
for _ in range(step // len(loader), args.num_epochs):
    for x, y in accelerator.skip_first_batches(loader, step % len(loader)):
        accelerator.backward(torch.nn.functional.cross_entropy(model(x), y))
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
        if (step := step + 1) % 15 == 0:
            accelerator.save_state(f"{args.output_dir}/step_{step}")
