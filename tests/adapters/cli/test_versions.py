def test_a_clash_is_shown_printed_dismissed_and_recovered(rig):
    rig.configure().run("add", "Greet", "--body", "Old")
    rig.run("edit", "t1", "--request", "First", "--base", "Old")
    late = rig.run("edit", "t1", "--request", "Second\nline", "--base", "Old", status=1)
    assert "kept as version 3" in late.stderr
    assert "bus recover t1 --version 3\n  Second\n  line" in rig.run("show", "t1").stdout
    assert "clashed  Second line" in rig.run("versions", "t1").stdout

    rig.run("versions", "t1", 3, "--dismiss")
    assert "Second" not in rig.run("show", "t1").stdout
    assert rig.run("versions", "t1", 3).stdout == "Second\nline\n"
    rig.run("recover", "t1", "--version", 1)
    assert rig.show("t1").request == "Old"
