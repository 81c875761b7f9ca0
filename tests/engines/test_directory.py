from lmstore.engines.disk.directory import make_directory


def test_a_relative_directory_is_made_with_its_parents(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_directory("made/here")

    assert (tmp_path / "made" / "here").is_dir()
