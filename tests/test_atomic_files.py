import signal
import stat

from cuops.atomic_files import replacing
from tests.processes import finish, start


def test_a_file_keeps_its_mode_and_its_link(tmp_path):
    (tmp_path / "file").touch(0o640)
    (tmp_path / "link").symlink_to("file")
    with replacing(tmp_path / "link") as draft:
        draft.write(b"new")
    assert (stat.S_IMODE((tmp_path / "file").stat().st_mode), (tmp_path / "file").read_bytes()) == (0o640, b"new")


def test_the_draft_of_a_killed_writer_is_removed_and_that_of_a_live_one_is_not(tmp_path):
    code = f"""if True:
        import os, cuops.atomic_files
        with cuops.atomic_files.replacing({str(tmp_path / "killed")!r}):
            os.kill(os.getpid(), 9)
    """
    finish(start("-c", code), -signal.SIGKILL)
    assert len([*tmp_path.iterdir()]) == 1
    with replacing(tmp_path / "a"), replacing(tmp_path / "b"):
        pass
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]
