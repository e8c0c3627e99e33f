"""In nanoGPT's style: settings are variables that `--name=value` replaces, and one file holds the checkpoint."""

import ast
import os
import sys

import torch

out_dir, init_from, max_iters, eval_interval = "out", "scratch", 60, 20
for setting in sys.argv[1:]:
    name, text = setting.removeprefix("--").split("=")
    globals()[name] = text if isinstance(globals()[name], str) else ast.literal_eval(text)
os.makedirs(out_dir, exist_ok=True)
torch.manual_seed(0)
tokens = torch.arange(4000) * 7 % 50
model = torch.nn.Sequential(torch.nn.Embedding(50, 16), torch.nn.Linear(16, 50))
optimizer, first = torch.optim.AdamW(model.parameters(), 0.01), 0
if init_from == "resume":
    saved = torch.load(f"{out_dir}/ckpt.pt")
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    first = saved["iter_num"]
for iter_num in range(first, max_iters + 1):
    if iter_num and iter_num % eval_interval == 0:
        saved = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "iter_num": iter_num}
        torch.save(saved, f"{out_dir}/ckpt.pt")
    places = torch.randint(3999, (32,))
    torch.nn.functional.cross_entropy(model(tokens[places]), tokens[places + 1]).backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad(set_to_none=True)
