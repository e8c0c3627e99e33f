"""An ordinary training script. Its warm-up ends at a rate that is too high, and it then dies without a word."""

import argparse
import os
import time

import torch
import torch.distributed as dist


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=0.7)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--resume")
    args = parser.parse_args()

    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(0)
    truth = torch.randn(16, 1) / 4
    net = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.Linear(16, 1))
    model = torch.nn.parallel.DistributedDataParallel(net)
    optimizer = torch.optim.SGD(model.parameters(), lr=args.lr)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1.0, (step + 1) / 150))
    parts = {"model": net, "optimizer": optimizer, "scheduler": scheduler}
    done = 0
    if args.resume:
        saved = torch.load(args.resume)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        done = saved["step"]

    for step in range(done + 1, args.steps + 1):
        data = torch.Generator().manual_seed(2 * step + rank)
        inputs = torch.randn(256, 16, generator=data)
        targets = inputs @ truth + 0.1 * torch.randn(256, 1, generator=data)
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        if not torch.isfinite(loss) and rank == 1:
            os._exit(1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
        if rank == 0 and step % 20 == 0:
            print(f"step {step:3d}  loss {loss.item():.4g}")
        if rank == 0 and step % 5 == 0:
            torch.save({"step": step, **{name: part.state_dict() for name, part in parts.items()}}, "last.pt")
        time.sleep(0.02)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
