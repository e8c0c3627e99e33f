"""Where the probe attaches to torch, to the frameworks and to the interpreter."""
