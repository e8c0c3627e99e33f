"""Where the probe's files are, and what this process was started with. Every interpreter imports it, so it is bare."""

SETTINGS, ARGUMENT_EDITS = "settings.json", "arguments.json"  # in `folder`
WARM = "trainmedic_warm"  # an -X option

folder = cwd = ""
arguments: "list[str]" = []  # the script's, before our edits
environment: "dict[str, str]" = {}
sets_variables = False  # the script did so before torch could read them, which a warm interpreter would miss
