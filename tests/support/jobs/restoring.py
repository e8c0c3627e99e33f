"""Is killed once, and restores last.pt in the way that its first argument names."""

import os
import sys

way = sys.argv[1]
if way == "sharded":
    import torch._dynamo
from lean import torch  # noqa: E402

torch.manual_seed(0 if way != "unseeded" else os.getpid())
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
if way == "adapter":
    model.requires_grad_(False).append(torch.nn.Linear(1, 4)).append(torch.nn.Linear(4, 1))
    torch.nn.init.zeros_(model[-1].weight)
if way == "compiled":
    model = torch.nn.ModuleDict({"_orig_mod": model})
    model.forward = model["_orig_mod"].forward
if way == "pretrained":
    torch.save({name: value + 0.1 for name, value in model.state_dict().items()}, "pretrained.pt")
    model.load_state_dict(torch.load("pretrained.pt"))
if way == "sharded":
    from torch.distributed.fsdp import fully_shard

    torch.distributed.init_process_group("gloo")
    fully_shard(model, mesh=torch.distributed.init_device_mesh("cpu", (2,)))
optimizer = torch.optim.AdamW(model.parameters(), 0.01)
average = {name: value.clone() for name, value in model.state_dict().items()}
path, start = f"last{os.environ.get('RANK', '')}.pt", 0

if os.path.exists(path):
    saved = torch.load(path, weights_only=False)
    start = saved["step"]
    if way not in ("pretrained", "unseeded"):
        model.load_state_dict(saved["model"], strict=way != "adapter")
    if way == "noised":
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.add_(1e-4 * torch.randn(parameter.shape))

for step in range(start + 1, 41):
    if step == 25 and not start:
        os.kill(os.getpid(), 9)
    x = torch.randn(16, 8)
    optimizer.zero_grad()
    (model(x) - x[:, :1]).pow(2).mean().backward()
    optimizer.step()
    state = model.state_dict()
    if way == "average":
        state = average = {name: 0.9 * average[name] + 0.1 * value for name, value in state.items()}
    if way in ("bfloat16", "average"):
        state = {name: value.to(torch.bfloat16) for name, value in state.items()}
    if way == "adapter":
        state = {name: value for name, value in state.items() if name >= "3"}
    if step % 10 == 0:
        torch.save({"model": state, "optimizer": optimizer.state_dict(), "step": step}, path)
if way == "sharded":
    torch.distributed.barrier()
    os._exit(0)
