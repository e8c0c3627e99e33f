"""The same small job under Trainer, Lightning and DeepSpeed: libraries.py NAME [CHECKPOINT]

It fails once if a file `kill`, `oom` or `nan` exists, and writes down its own numbers and final weights.
"""

import hashlib
import json
import os
import sys
from pathlib import Path

import torch

name, checkpoint = sys.argv[1], (sys.argv[2:] or [None])[0]
truths, batches = [], []
torch.manual_seed(0)


def after_step(step):
    if step == 7 and os.path.exists("kill"):
        os.remove("kill")
        os.kill(os.getpid(), 9)
    if step == 7 and os.path.exists("oom"):
        os.remove("oom")
        raise SystemExit("torch.OutOfMemoryError: CUDA out of memory.")


def norm(parameters):
    return torch.cat([p.grad.flatten() for p in parameters]).norm().item()


def trainer():
    import transformers

    class Watch(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            after_step(state.global_step)
            if state.global_step == 5 and os.path.exists("nan"):
                os.remove("nan")
                model.transformer.wte.weight.data.fill_(float("nan"))

    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=32, n_embd=16, n_layer=1, n_head=2))
    model.transformer.wte.register_forward_pre_hook(lambda _, ids: batches.append(ids[0].tolist()))
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(32, (64, 8))]
    options = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "logging_steps": 1, "use_cpu": True}
    options["auto_find_batch_size"] = True  # with this it restores the batch size from a checkpoint
    arguments = transformers.TrainingArguments("out", max_steps=12, save_steps=3, save_total_limit=1, **options)
    made = transformers.Trainer(model, arguments, train_dataset=rows, callbacks=[Watch()])
    made.train(checkpoint) if checkpoint else made.train()
    logged = [line for line in made.state.log_history if "loss" in line]
    truths.extend({"loss": x["loss"], "grad_norm": x["grad_norm"], "lr": x["learning_rate"]} for x in logged)
    return model, made.state.global_step


def lightning():
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(8, 1)

        def training_step(self, batch, index):
            after_step(self.global_step)
            loss = (self.layer(batch) - 3).pow(2).mean()
            truths.append({"loss": loss.item(), "lr": 0.01})
            return loss

        def on_before_optimizer_step(self, optimizer):
            truths[-1]["grad_norm"] = norm(self.parameters())

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), lr=0.01)

    model, loader = Model(), torch.utils.data.DataLoader(torch.randn(12, 8), batch_size=4)
    made = lightning.Trainer(max_epochs=4, accelerator="cpu", gradient_clip_val=0.1, enable_progress_bar=False)
    made.fit(model, loader, ckpt_path=checkpoint) if checkpoint else made.fit(model, loader)
    return model, made.global_step


def deepspeed(stage):
    import deepspeed

    # Spares minutes of compiling, which buy only a faster all-reduce.
    sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None
    model, copy = torch.nn.Linear(8, 1), torch.nn.Linear(8, 1)
    config = {"train_micro_batch_size_per_gpu": 4, "gradient_accumulation_steps": 2, "gradient_clipping": 0.1}
    config |= {"zero_optimization": {"stage": stage}}
    engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.Adam(model.parameters(), 0.01), config=config)
    rank, world = engine.global_rank, engine.world_size
    for _ in range(6):
        batches = torch.randn(world, 2, 4, 8)
        copy.load_state_dict(model.state_dict())
        losses = (copy(batches) - 3).pow(2).mean((1, 2, 3))
        size = torch.cat([g.flatten() for g in torch.autograd.grad(losses.mean(), list(copy.parameters()))]).norm()
        truths.append({"loss": losses[rank].item(), "grad_norm": size.item(), "lr": 0.01})
        for batch in batches[rank]:
            engine.backward((engine(batch) - 3).pow(2).mean())
            engine.step()
    engine.save_checkpoint("out")
    return model, engine.global_steps


model, step = (
    deepspeed(int(name[-1])) if name.startswith("zero") else {"trainer": trainer, "lightning": lightning}[name]()
)
weights = hashlib.sha256(b"".join(p.detach().numpy().tobytes() for p in model.parameters())).hexdigest()
Path(f"result{os.environ.get('RANK', '')}.json").write_text(
    json.dumps({"truths": truths, "batches": batches, "step": step, "weights": weights})
)
