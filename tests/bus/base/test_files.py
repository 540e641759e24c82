import pytest

from bus.base.files import save


def mode(file):
    return file.stat().st_mode & 0o777


def test_a_new_file_is_private_and_holds_the_text_as_given(tmp_path):
    save(file := tmp_path / ("n" * 250), "é\r\n")
    assert (file.read_bytes(), mode(file)) == ("é\r\n".encode(), 0o600)


@pytest.mark.parametrize(("private", "expected"), [(False, 0o644), (True, 0o600)])
def test_a_link_stays_a_link_to_a_file_with_the_permissions_asked_for(tmp_path, private, expected):
    (target := tmp_path / "target").write_text("old")
    target.chmod(0o644)
    (link := tmp_path / "link").symlink_to(target)
    save(link, "new", private=private)
    assert (link.is_symlink(), target.read_text(), mode(target)) == (True, "new", expected)


def test_a_failed_save_leaves_the_old_file_and_no_draft(tmp_path):
    (file := tmp_path / "file").write_text("old")
    with pytest.raises(UnicodeEncodeError):
        save(file, "\ud800")
    assert ([*tmp_path.iterdir()], file.read_text()) == ([file], "old")
