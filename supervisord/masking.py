"""Hiding tokens in commands and log excerpts before anyone else sees them."""

import re
from collections.abc import Sequence

MASK = "***"
# `token` alone: --max-tokens, --tokenizer and --pad-token hold no secret.
_NAME = (
    r"(?:(?<!pad.)(?<!eos.)(?<!bos.)(?<!unk.)(?<!per.)token|secret|password|passwd|credentials?"
    r"|(?:api|access|secret|private|wandb|auth)[-_.]?key)"
)
_SECRET_FLAG = re.compile(rf"--?[\w.-]*{_NAME}$", re.IGNORECASE)
_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"({_NAME}['\"]?(?:=|: ?(?=['\"]|\S{{16}}))['\"]?)[^\s'\"&,]+",
        rf"((?<!\w)--[\w.-]{{0,40}}{_NAME}(?: +['\"]?|', '))(?!-)[^\s'\"]+",
        r"(\b(?:Bearer|Authorization: Basic|wandb login) +)[\w.~+/=-]{8,}",
        r"(://[^/\s:@]{0,100}:)[^/\s@]{1,200}(?=@)",
        r"(hooks\.slack\.com/\w+/|/bot/v2/hook/|[?&](?:key|sign|signature|sig|x-amz-signature)=)[^\s'\"&]+",
        r"(\b)(?:hf_[a-z0-9]{16,}|sk-[\w-]{20,}|gh[pousr]_\w{20,}|github_pat_\w{20,}|glpat-[\w-]{16,}"
        r"|xox[a-z]-[\w-]{10,}|AKIA[A-Z0-9]{16}|wandb_v1_\w{20,})",
    )
]


def mask(text: str) -> str:
    for pattern in _PATTERNS:
        text = pattern.sub(rf"\g<1>{MASK}", text)
    return text


def mask_command(words: Sequence[str]) -> list[str]:
    return [
        MASK if _SECRET_FLAG.match(before) and not word.startswith("--") else mask(word)
        for before, word in zip(["", *words], words, strict=False)
    ]
