"""PROTECTED_URL_TRANSFER_MAPFILE."""

from pathlib import Path

DESCRIPTION = "executable = /bin/true\ntransfer_input_files = $(url)\nhold = true\nqueue url in "


def test_input_urls_move_to_the_list_of_their_longest_prefix(start_pool, tmp_path):
    Path("map").write_text("\ufeff# comment\r\nhttps host/ *\r\n\r\nHTTPS host/tape slow\r\n")
    pool = start_pool(f"PROTECTED_URL_TRANSFER_MAPFILE={tmp_path}/map")
    Path("job.sub").write_text(DESCRIPTION + "https://host/tape/a https://host/b https://other/c\n")
    names = "TransferInput TransferInputFrom_SLOW TransferInputFrom_LOCAL 'size(TransferQueueInputList)'"
    assert pool.run_shell(f"condor_submit -terse job.sub && condor_q -af:V {names}").stdout.splitlines()[
        1:
    ] == [
        '"" "https://host/tape/a" undefined 1',
        '"" "" "https://host/b" 1',
        '"https://other/c" "" undefined undefined',
    ]
    Path("map").write_text("\nhttps host/\n")
    assert (
        "map:2: expected SCHEME PREFIX QUEUE" in pool.run_shell("condor_submit job.sub 2>&1 || true").stdout
    )
