"""What a saved file can be, and the names by which a checkpoint is known."""

from .wire import StrEnum

SUFFIXES = (".pt", ".pth", ".ckpt", ".pth.tar", ".safetensors")
SHARD_SUFFIX = ".distcp"  # a part of a folder that torch.distributed.checkpoint wrote
LARGEST_COPY = 256 << 20  # that is made of a file which cannot be linked


class FileKind(StrEnum):
    RESUMABLE = "resumable"  # with optimizer state
    SNAPSHOT = "snapshot"  # weights with a step count
    WEIGHTS = "weights"  # alone
    INHERITED = "inherited"  # what the user started from
    COMPANION = "companion"  # a scheduler's or a generator's state
    SIDECAR = "sidecar"  # any other file that is written in the step of a save, such as config.json
    DATA = "data"  # a cache, features or predictions


class Framework(StrEnum):
    """The libraries that the probe can tell to resume."""

    TRANSFORMERS = "transformers"
    LIGHTNING = "lightning"
