"""A starter reuses its scratch directory and decoded ads, and no job sees the previous job's data."""

import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyschedd.classad.cells import cell_to_text
from pyschedd.execute.local.job_payload import PayloadEncoder, decode_payload
from pyschedd.execute.local.scratch_directory import ScratchDirectory

CHANGES = {
    "nothing": lambda path: None,
    "new file": lambda path: (path / "leftover").touch(),
    "new directory": lambda path: (path / "leftover").mkdir(),
    "directory mode": lambda path: path.chmod(0o777),
    "file mode": lambda path: (path / "ad").chmod(0o400),
    "longer file": lambda path: (path / "ad").write_bytes(b"x" * 9000),
    "deleted file": lambda path: (path / "ad").unlink(),
    "hard link": lambda path: (path.parent / "copy").hardlink_to(path / "ad"),
    "symbolic link": lambda path: (path / "ad").symlink_to((path / "ad").rename(path.parent / "copy")),
    "occupied spare": lambda path: (path.parent / "spare" / "leftover").mkdir(parents=True),
}


@pytest.mark.parametrize("change", CHANGES)
def test_next_job_gets_a_clean_scratch_directory(tmp_path, change):
    scratch = ScratchDirectory(str(tmp_path))
    path = Path(scratch.path)
    scratch.create_files({"ad": b"the first job"})
    modes = path.lstat().st_mode, (path / "ad").lstat().st_mode
    CHANGES[change](path)
    scratch.remove_files()
    assert not path.exists()
    assert (tmp_path / "spare" / "ad").exists() == (change == "nothing")

    scratch.create_files({"ad": b"second"})
    assert os.listdir(path) == ["ad"]
    assert (path / "ad").read_bytes() == b"second"
    assert (path.lstat().st_mode, (path / "ad").lstat().st_mode) == modes
    if "link" in change:
        assert (tmp_path / "copy").read_bytes() == b"the first job"


CELLS = st.sampled_from([1, 1.0, True, "1", b"1", 0, "text"])
SHARED_CELLS = {f"Shared{index}": index for index in range(4)}


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.dictionaries(st.sampled_from(["A", "Bc", "D"]), CELLS, min_size=2), max_size=8))
def test_each_payload_decodes_to_its_own_ads(ads):
    encoder = PayloadEncoder()
    payloads = [encoder.encode_payload(SHARED_CELLS | ad, ad, {"host": "name"}) for ad in ads]
    for ad, payload in reversed(list(zip(ads, payloads, strict=True))):
        job, ad_files = decode_payload(payload, 0)
        for cells, original, lowercase, text in (
            (SHARED_CELLS | ad, job.original_ad, job.ad, ad_files[".job.ad"]),
            (ad, job.original_slot, job.slot, ad_files[".machine.ad"]),
        ):
            assert sorted(map(repr, original.items())) == sorted(map(repr, cells.items()))
            assert lowercase == {name.lower(): cell for name, cell in cells.items()}
            expected_lines = [f"{name} = {cell_to_text(cell)}" for name, cell in cells.items()]
            assert sorted(text.decode().splitlines()) == sorted(expected_lines)
