"""Hiding secrets."""

import pytest

from trainmedic.supervisord.text.masking import mask, mask_command


@pytest.mark.parametrize(
    "text",
    [
        "HF_TOKEN=hunter2 python t.py",
        "['t.py', '--wandb-api-key', 'hunter2']",
        "t.py --password hunter2",
        '{"api_key": "hunter2"}',
        "https://me:hunter2@example.com/x",
        "https://hooks.slack.com/services/T0/B0/hunter2",
        "Authorization: Bearer hunter2hunter2",
        "HF_TOKEN = hunter2",
        "git clone https://hunter2@example.com/x",
        "https://hunter2:x-oauth-basic@example.com/x",
        "Authorization: Token hunter2",
        "headers={'Authorization': 'token hunter2'}",
    ],
)
def test_secrets_are_masked(text):
    assert "hunter2" not in mask(text)


def test_what_only_looks_like_a_secret_is_not():
    words = ["t.py", "--max-tokens", "512", "--tokenizer=gpt2", "--eos-token", "</s>", "--use-auth-token", "--lr", "1"]
    assert mask_command(words) == words
