"""Opening the database, and bringing it up to date."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy.orm import Session

from trainmedic.supervisord.errors import NotFoundError, UserError, suggestion
from trainmedic.supervisord.store.models import Job


class Database:
    def __init__(self, path: Path) -> None:
        path.touch(mode=0o600)  # commands can hold tokens
        # SQLite's default journal, not WAL, which is unsafe on NFS. Python's driver begins no transaction
        # before a schema change, so we begin them all ourselves.
        url = sqlalchemy.URL.create("sqlite", database=str(path))
        self.engine = sqlalchemy.create_engine(url, connect_args={"isolation_level": None}, hide_parameters=True)
        sqlalchemy.event.listen(self.engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
        self._turn = threading.RLock()
        self._migrate(path)

    def _migrate(self, path: Path) -> None:
        config = Config()
        config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
        try:
            with self.engine.begin() as config.attributes["connection"]:
                command.upgrade(config, "head")
        except CommandError:
            raise UserError(f"{path} was written by a newer trainmedic. Upgrade this one.") from None
        except sqlalchemy.exc.DatabaseError as error:
            raise UserError(
                f"Cannot open the database {path}: {error.orig}. It was left as it is, and running jobs go on. "
                "If it is damaged, restore it, or move it and the jobs folder away to start afresh."
            ) from None

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Session]:
        """One at a time: only this agent writes, and two SQLite readers cannot both become writers."""
        with self._turn, Session(self.engine, expire_on_commit=False) as session, session.begin():
            yield session


def find_job(session: Session, reference: str | int) -> Job:
    """By id, or the newest of that name."""
    text = str(reference)
    is_id = text.isascii() and text.isdecimal() and len(text) < 19
    query = sqlalchemy.select(Job).where(Job.id == int(text) if is_id else Job.name == text)
    if job := session.scalars(query.order_by(Job.id.desc()).limit(1)).first():
        return job
    names = session.scalars(sqlalchemy.select(Job.name).order_by(Job.id.desc()).limit(200)).all()
    guess = suggestion(text, names) if names and not is_id else ""
    hint = guess if guess.startswith("Did") else "`trainmedic list` shows the jobs."
    raise NotFoundError(f"There is no job {text!r}. {hint}")
