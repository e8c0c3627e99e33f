"""What an attempt's programs have read, written and been served."""

from ...exporters.protocol.records import (
    FileChanged,
    FileOpen,
    FileRead,
    FileReplaced,
    FileWritten,
    RepeatDiverted,
    SeedsSeen,
)

_MOST = 20_000


class FileLog:
    def __init__(self) -> None:
        self.untaken: list[FileRead | FileChanged | FileWritten | SeedsSeen] = []  # by whoever pins
        self.served: dict[tuple[str, str], None] = {}  # program and path
        self.created: dict[str, str] = {}  # path -> program
        self.replaced: dict[str, str] = {}  # a newer file that the job has written over -> its copy
        self.diverted: dict[str, None] = {}
        self.held_open: dict[str, None] = {}  # for writing, by any of the job's programs
        self.read_first: dict[str, None] = {}  # before training, and other than code
        self.reads_while_training = 0

    def add(
        self, record: FileRead | FileChanged | FileWritten | SeedsSeen | FileReplaced | RepeatDiverted | FileOpen
    ) -> None:
        if isinstance(record, FileOpen):
            self.held_open[record.path] = None
        elif isinstance(record, FileReplaced):
            self.replaced[record.path] = record.copy
        elif isinstance(record, RepeatDiverted):
            self.diverted[record.path] = None
        elif len(self.untaken) < _MOST:
            self.untaken.append(record)
        if isinstance(record, FileRead):
            self.reads_while_training += record.is_training and not record.path.endswith(".py")
            if not (record.is_training or record.path.endswith(".py")) and len(self.read_first) < _MOST:
                self.read_first[record.path] = None
            if record.is_served and len(self.served) < _MOST:
                self.served[record.program, record.path] = None
        elif isinstance(record, FileWritten) and record.is_new and len(self.created) < _MOST:
            self.created[record.path] = record.program
