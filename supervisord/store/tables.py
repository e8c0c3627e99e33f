"""The tables. Times are seconds since the epoch. What people read is stored once per language."""

from typing import Any, ClassVar

from sqlalchemy import JSON, Double, ForeignKey
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

Document = dict[str, Any]
PENDING, SENT, MERGED, REFUSED = "pending", "sent", "merged", "refused"  # merged: sent as a part of a digest


class Base(DeclarativeBase):
    type_annotation_map: ClassVar = {Document: JSON, list[Document]: JSON, float: Double}


class Job(Base):
    __tablename__ = "jobs"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(unique=True)  # chosen by the client, so that a repeated request is harmless
    name: Mapped[str] = mapped_column(index=True)
    state: Mapped[str] = mapped_column(index=True)
    spec: Mapped[Document]
    submitted: Mapped[float]
    ended: Mapped[float | None] = mapped_column(index=True)
    muted_until: Mapped[float | None]
    waits_on: Mapped[int | None]  # the job that must succeed first, until it has
    repeats: Mapped[bool | None]  # it carries a schedule, and hands that on when it ends
    note: Mapped[Document | None]  # why it never started
    cleaned: Mapped[float | None]  # when its logs were removed
    attempts: Mapped[list["Attempt"]] = relationship(order_by="Attempt.number", cascade="all, delete-orphan")
    findings: Mapped[list["Finding"]] = relationship(order_by="Finding.id", cascade="all, delete-orphan")


class Attempt(Base):
    __tablename__ = "attempts"

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    plan: Mapped[Document]
    not_before: Mapped[float]
    started: Mapped[float | None]
    ended: Mapped[float | None]
    exit_code: Mapped[int | None]
    recovered: Mapped[bool] = mapped_column(default=False)
    set_aside: Mapped[Document | None]  # old path -> new path
    stop: Mapped[Document | None]  # why we are stopping it, stored before any signal
    outcome: Mapped[Document | None]
    checkpoints: Mapped[list[Document] | None]
    diagnosis: Mapped[Document | None]
    decision: Mapped[Document | None]
    curve: Mapped[list[Any] | None] = mapped_column(JSON, deferred=True)


class Finding(Base):
    __tablename__ = "findings"

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), index=True)
    attempt: Mapped[int]
    kind: Mapped[str]
    rank: Mapped[int | None]
    summary: Mapped[Document]
    time: Mapped[float]


class Outgoing(Base):
    __tablename__ = "outbox"

    id: Mapped[int] = mapped_column(primary_key=True)
    channel: Mapped[str]
    message: Mapped[Document]
    state: Mapped[str] = mapped_column(index=True, default=PENDING)
    tries: Mapped[int] = mapped_column(default=0)
    error: Mapped[str | None]
    job_id: Mapped[int | None] = mapped_column(index=True)
    thread: Mapped[str | None]


class Cordon(Base):
    __tablename__ = "cordons"

    uuid: Mapped[str] = mapped_column(primary_key=True)
    reason: Mapped[str]
    time: Mapped[float]


class Fact(Base):
    """About the database itself."""

    __tablename__ = "facts"

    name: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[str]
