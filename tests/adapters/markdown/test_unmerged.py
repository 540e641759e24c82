from bus.work import merging
from tests.adapters.markdown.sample import sample
from tests.adapters.markdown.test_folder import Files
from tests.branches import commit


def test_a_file_names_unmerged_work_and_its_move_to_done_keeps_that(rig):
    files = Files(rig, sample())
    commit(rig, "t1")
    files.sync()
    assert files.read()["unmerged"] == "t1 has 2 files (+10 -3) unmerged on bus/t1."
    files.edit(f"state: {files.read()['state']}", "state: done")
    files.sync()
    assert rig.show("t1").column == "Done"
    assert "kept unmerged on bus/t1" in files.read()["unmerged"]
    rig.person(merging.discard, "t1")
    files.sync()
    assert "unmerged" not in files.file().read_text()
