"""Where the probe's files are, and what this process was started with. Every interpreter imports it, so it is bare."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable, Mapping

SETTINGS, ARGUMENT_EDITS = "settings.json", "arguments.json"  # in `folder`
PINS, LATER_PINS = "pins.json", "later-pins.json"  # the agent's, and those that one program leaves for the next
RECIPES, SPARES = "recipes", "spares"  # folders in it, where the next attempt is to be warm and where this one is
WARM = "trainmedic_warm"  # an -X option
# The kinds of file that are pinned before anything has read them
CODE = (".py", ".sh", ".bash", ".zsh", ".sbatch", ".slurm", ".mk", "/Makefile")
SOURCES = (*CODE, ".yaml", ".yml", ".json", ".jsonnet", ".toml", ".ini", ".cfg", ".conf", ".gin", ".env", ".args")

folder = cwd = ""
began = 0.0
command: "list[str]" = []  # read when it is needed
arguments: "list[str]" = []  # the script's, before our edits
environment: "dict[str, str]" = {}
parent = 0  # of its stand-in
keeps_recipe = was_spare = False
postponed: "list[Callable[[], None]] | None" = None  # in a spare that waits


def once_started(action: "Callable[[], None]") -> None:
    """For what needs the attempt's settings or the script's arguments, which a spare gets after its imports."""
    action() if postponed is None else postponed.append(action)


def socket_name(python: str, head: "list[str]", env: "Mapping[str, str]") -> str:
    """In `SPARES`, where a spare waits for a stand-in."""
    import zlib

    return f"{zlib.crc32(ascii([python, head, env.get('RANK'), env.get('LOCAL_RANK')]).encode()):x}.socket"
