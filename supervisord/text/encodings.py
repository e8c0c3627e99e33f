"""The encoding of a log."""

# With more to choose from, a few damaged bytes would make UTF-8 pass for some other language's code page.
NARROW = ["utf_8", "gb18030"]
WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]


def of(sample: bytes, among: list[str]) -> str:
    import charset_normalizer  # slow to import, and most logs are ASCII

    best = charset_normalizer.from_bytes(sample, cp_isolation=among, preemptive_behaviour=False).best()
    return best.encoding if best else "utf_8"
