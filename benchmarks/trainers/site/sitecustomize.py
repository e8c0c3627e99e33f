"""Writes a digest of the trained weights after each optimizer step, and dies at step N if `kill-N` exists."""

import os

if folder := os.environ.get("WITNESS"):
    import hashlib

    from torch.optim.optimizer import register_optimizer_step_post_hook

    count = 0

    def after_step(optimizer, *_):
        global count
        count += 1
        trained = [p for group in optimizer.param_groups for p in group["params"] if p.requires_grad]
        digest = hashlib.sha256(b"".join(p.detach().float().numpy().tobytes() for p in trained)).hexdigest()
        with open(f"{folder}/weights", "a") as file:
            print(digest[:16], file=file)
        if os.path.exists(f"{folder}/kill-{count}"):
            os.remove(f"{folder}/kill-{count}")
            os.kill(os.getpid(), 9)

    register_optimizer_step_post_hook(after_step)
