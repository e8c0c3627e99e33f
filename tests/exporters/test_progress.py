"""Progress lines as frameworks print them."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainmedic.exporters import progress


@pytest.mark.parametrize(
    ("line", "numbers"),
    [
        (
            "{'loss': '3.854', 'grad_norm': 'inf', 'learning_rate': '0.09', 'epoch': '0.07'}",
            (None, 3.854, math.inf, 0.09),
        ),
        (
            "Epoch 1:  40%|████ | 20/50 [00:01<00:02, 12.5it/s, v_num=3, val_loss=0.9, train_loss=0.25]",
            (20, 0.25, None, None),
        ),
        (
            " iteration  10/ 500 | learning rate: 1.5E-05 | lm loss: 9.8E+00 | loss scale: 4096.0 | grad norm: 2.5 |",
            (10, 9.8, 2.5, 1.5e-5),
        ),
        ("[INFO] [logging.py:96:log_dist] [Rank 0] step=200, skipped=3, lr=[0.0001, 0.0001]", (200, None, None, 1e-4)),
        (
            "Epoch(train)  [1][ 50/7330]  base_lr: 2e-02 lr: 1.9e-03  grad_norm: 4.5  loss: 1.75  loss_cls: 0.5",
            (50, 1.75, 4.5, 1.9e-3),
        ),
        ("Train: 0 [ 100/1251 (  8%)]  Loss: 6.91 (6.93)  Time: 0.3s  LR: 1.000e-05", (100, 6.91, None, 1e-5)),
        ("DLL 2024-01-01 - Epoch: 0 Iteration: 20  train.loss : 6.5  train.lr : 0.25", (20, 6.5, None, 0.25)),
        ('DLLL {"type": "LOG", "step": [0, 20], "data": {"train.loss": 6.5}}', (20, 6.5, None, None)),
        ("step=12 loss=-0.5 lr=3e-4 gnorm=1", (12, -0.5, 1, 3e-4)),
        ("{'eval_loss': nan}", None),
        ("Test: [10/50] Loss: 0.5", None),
        ("loss scale: 1024, max_grad_norm=1.0, loss information", None),
    ],
)
def test_progress_lines(line, numbers):
    assert progress.parse(line) == numbers


@given(st.floats(allow_nan=False), st.sampled_from(["loss {}", "loss={},", "'loss': '{}'", "Loss: {} (1.0)"]))
def test_any_printed_loss_is_read_back(value, form):
    assert progress.parse(form.format(value)).loss == value
