"""The encoding of a log."""

# With more to choose from, a few damaged bytes would make UTF-8 pass for some other language's code page.
_IN_USE = ["utf_8", "gb18030", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]


def of(sample: bytes) -> str:
    import charset_normalizer  # slow to import, and the agent seldom needs it

    best = charset_normalizer.from_bytes(sample, cp_isolation=_IN_USE, preemptive_behaviour=False).best()
    return best.encoding if best else "utf_8"
