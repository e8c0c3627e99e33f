"""The runner's streams and the agent's reading of them."""

import errno
import os
import threading

from hypothesis import given
from hypothesis import strategies as st

from trainmedic.exporters.protocol import layout
from trainmedic.exporters.protocol.records import LoaderBuilt
from trainmedic.supervisord.runner import streams
from trainmedic.supervisord.spool.reader import Spool


@given(st.lists(st.binary(min_size=1, max_size=60), max_size=40))
def test_segments_stay_bounded_and_keep_the_start_and_the_end(tmp_path_factory, pieces):
    folder = tmp_path_factory.mktemp("spool")
    segments = streams.Segments(str(folder), layout.OUTPUT, count=4, size=50)
    for piece in pieces:
        assert segments.write(segments.position, piece) == len(piece)
    whole, read = b"".join(pieces), b"".join(Spool(folder).all_output())
    assert len(os.listdir(folder)) <= 4
    assert (read[:50], read[-100:]) == (whole[:50], whole[-100:])
    assert read == whole or b"bytes of output were not kept" in read


def test_a_full_disk_is_drained_and_its_end_is_kept(tmp_path, monkeypatch):
    write, is_full = os.write, threading.Event()

    def failing(file, data):
        if is_full.is_set():
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(file, data)

    monkeypatch.setattr(os, "write", failing)
    monkeypatch.setattr(streams, "BACKLOG_BYTES", 1000)
    stream = streams.Stream(streams.Segments(str(tmp_path), layout.OUTPUT, count=4))
    stream.append(b"start\n")
    assert stream.flush(60)
    is_full.set()
    for _ in range(1000):
        stream.append(b"x" * 100)
    stream.append(b"the cause\n")
    is_full.clear()
    assert stream.flush(60)
    read = b"".join(Spool(tmp_path).all_output())
    assert read.startswith(b"start\n")
    assert read.endswith(b"the cause\n")
    assert len(read) < 2200


def test_a_record_is_read_once_it_is_whole_and_a_torn_one_is_skipped(tmp_path):
    spool, path = Spool(tmp_path), tmp_path / layout.segment_name(layout.EVENTS, 0)
    path.write_bytes(b'{"type":"loader","workers":1}\n{"tor\n{"type":"loader","workers"')
    assert list(spool.records()) == [[LoaderBuilt(1)]]
    path.write_bytes(path.read_bytes() + b":2}\n")
    assert list(spool.records()) == [[LoaderBuilt(2)]]
