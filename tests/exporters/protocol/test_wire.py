"""Records as lines: whatever is written is read back, in any company."""

import dataclasses
import json
import select

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainmedic.exporters.protocol import journal, layout, records, wire
from trainmedic.exporters.protocol.journal import Exit, JobStarted, RunnerStarted
from trainmedic.exporters.protocol.layout import FormatError
from trainmedic.exporters.protocol.records import Hello, Record, Saved, Step


@pytest.mark.parametrize("kind", Record.__subclasses__(), ids=lambda kind: kind.__name__)
@settings(max_examples=10)
@given(st.data())
def test_any_record_is_read_back(kind, data):
    record = data.draw(st.builds(kind, **{each.name: ... for each in dataclasses.fields(kind) if each.init}))
    line = wire.to_line(record.stamp(3, 77, 1.5))
    (read,) = records.decoder().feed(line)
    assert (repr(read), records.stream_of(line)) == (repr(record), kind.STREAM)  # by repr, as NaN equals nothing


def test_no_two_kinds_have_one_name():
    assert len({kind.KIND for kind in Record.__subclasses__()}) == len(Record.__subclasses__())


@settings(max_examples=30)
@given(st.lists(st.text('a"\\训\n', min_size=1, max_size=4), min_size=2, max_size=4), st.randoms(use_true_random=True))
def test_long_records_of_several_ranks_arrive_whole_through_one_pipe(words, random):
    sent = [Hello(arguments=[word * 5000]).stamp(rank, 10 + rank, 1.0) for rank, word in enumerate(words)]
    waiting, pipe = [wire.to_atomic_lines(record, record.pid) for record in sent], b""
    assert max(len(line) for lines in waiting for line in lines) <= select.PIPE_BUF
    while waiting := [lines for lines in waiting if lines]:
        pipe += random.choice(waiting).pop(0)
    decoder, cut = records.decoder(), random.randrange(len(pipe))
    assert sorted(decoder.feed(pipe[:cut]) + decoder.feed(pipe[cut:]), key=lambda record: record.rank) == sent


def test_a_record_that_lost_a_fragment_is_dropped_and_the_next_is_read():
    lines = wire.to_atomic_lines(Hello(arguments=["x" * 9000]), 1)
    assert records.decoder().feed(b"".join([lines[0], *lines[2:], wire.to_line(Step(1))])) == [Step(1)]


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": "), (" , ", " : ")])
def test_nothing_depends_on_spacing_or_on_the_order_of_keys(separators):
    def line(**fields):
        return json.dumps(dict(reversed(fields.items())), separators=separators).encode() + b"\n"

    assert records.stream_of(line(type="step", step=1)) == layout.STEPS
    assert journal.before_exit(line(type="job", pid=1) + line(type="exit", code=0)) == line(type="job", pid=1)


def test_what_a_later_release_may_add_is_skipped_and_what_is_malformed_too():
    lines = [{"type": "step", "step": 1, "new": 2}, {"type": "new"}, {"type": Saved.KIND}, [], {"type": "step"}]
    assert records.decoder().feed("".join(json.dumps(line) + "\n" for line in lines).encode()) == [Step(1), Step()]


def test_the_journal_gives_the_newest_of_each_entry_and_refuses_a_later_format(tmp_path):
    for entry in (RunnerStarted(pid=1), JobStarted(5, 6), RunnerStarted(pid=2), Exit(-9)):
        journal.append(str(tmp_path), entry)
    read = journal.read(str(tmp_path))
    assert (read.runner.pid, read.job.pid, read.status, read.exit.code) == (2, 5, None, -9)
    journal.append(str(tmp_path), RunnerStarted(format=layout.FORMAT + 1))
    with pytest.raises(FormatError, match="newer trainmedic"):
        journal.read(str(tmp_path))
