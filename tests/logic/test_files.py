import bz2
import gzip
import lzma
import os
import random

import pytest

from flowhelm.core.errors import InputError
from flowhelm.core.files import CutOffError, read_bytes, read_chunks, read_text, writing, zstd
from flowhelm.core.tables import find_header, read_rows


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress, zstd.compress])
def test_compression_is_undone_whatever_the_name(tmp_path, compress):
    (tmp_path / "a").write_bytes(compress(b"\xef\xbb\xbfone\r\ntwo\rthree\n"))
    assert read_text(tmp_path / "a", 100, 3) == "one\ntwo\nthree\n"


def test_what_expands_past_the_limit_is_refused(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(bytes(2**21)))
    with pytest.raises(InputError, match="limit of 1 MiB"):
        read_bytes(tmp_path / "a.gz", 2**20)


@pytest.mark.parametrize("compress", [gzip.compress, lzma.compress, zstd.compress])
def test_a_cut_off_file_gives_what_it_has_first(tmp_path, compress):
    content, path, chunks = random.Random(0).randbytes(2**20), tmp_path / "a", []
    path.write_bytes(compress(content)[: 2**19])
    with pytest.raises(CutOffError):
        for chunk in read_chunks(path, 2**22):
            chunks.append(chunk)
    assert len(b"".join(chunks)) > 2**18
    assert content.startswith(b"".join(chunks))


def test_an_interrupted_write_keeps_the_old_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), writing(tmp_path / "a") as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("mode", [0o600, 0o444, 0o775])
def test_a_replaced_file_keeps_its_mode_and_owner_and_its_draft_is_private(tmp_path, mode):
    (path := tmp_path / "a").write_text("old")
    path.chmod(mode)
    os.chown(path, *(owner := (os.getuid() or 1234, os.getgid() or 1234)))
    with writing(path) as draft:
        draft.write_text("new")
        assert draft.stat().st_mode & 0o077 == 0
    found = path.stat()
    assert (path.read_text(), found.st_mode & 0o777, (found.st_uid, found.st_gid)) == ("new", mode, owner)


def test_a_link_and_a_pipe_are_written_through(tmp_path):
    (tmp_path / "a").write_text("old")
    (tmp_path / "link").symlink_to("a")
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDWR | os.O_NONBLOCK), "rb", buffering=0) as pipe:
        for name in "link", "pipe":
            with writing(tmp_path / name) as draft:
                draft.write_text("new")
        assert (tmp_path / "a").read_bytes() == pipe.read(10) == b"new"


@pytest.mark.parametrize(
    "text", ["type,hold_time\na,1\n", 'My type\n\n Type ;"Hold Time";\n;;\na ;1;\n', "TYPE\thold-time\na\t1"]
)
def test_tables_read_alike_however_they_were_saved(text):
    rows = read_rows(text, find_header(text, ["type", "hold_time"]), "a.csv")
    assert [row for _, row in rows] == [{"type": "a", "hold_time": "1"}]


def test_a_row_with_too_many_cells_is_named():
    text = "title\na,b\n1,2\n\n1,2,3\n"
    with pytest.raises(InputError, match=r"a\.csv, line 5: 3 cells"):
        list(read_rows(text, find_header(text, ["a"]), "a.csv"))
