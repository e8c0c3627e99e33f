"""Column types that hand out the model's own values."""

import enum
from typing import Any

from sqlalchemy import JSON, Dialect, String, TypeDecorator

from ...exporters.protocol import wire


class JsonOf(TypeDecorator[Any]):
    """A row of an earlier release gets the defaults of the fields that it lacks."""

    impl = JSON
    cache_ok = True

    def __init__(self, kind: Any) -> None:
        super().__init__()
        self.kind = kind

    def process_bind_param(self, value: Any, dialect: Dialect) -> Any:
        return wire.dump(value)

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        return None if value is None else wire.load(self.kind, value)


class NameOf(TypeDecorator[enum.StrEnum]):
    """Plain text in the database, so that a new member needs no migration."""

    impl = String
    cache_ok = True

    def __init__(self, kind: type[enum.StrEnum]) -> None:
        super().__init__()
        self.kind = kind

    def process_bind_param(self, value: enum.StrEnum | None, dialect: Dialect) -> str | None:
        return None if value is None else str(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> enum.StrEnum | None:
        return None if value is None else self.kind(value)
