"""FILE_TRANSFER_STATS_LOG."""

from pyschedd.transfer.statistics import LOGGED_JOB, LOGGED_MANIFEST
from pyschedd.transfer.statistics_log import append_results


def test_each_record_has_the_job_id_and_a_restored_manifest_has_a_record(tmp_path):
    attributes = {"InputPluginResultList": b"{[A = 1]}"}
    log_attributes = attributes | {LOGGED_JOB: "12.3", LOGGED_MANIFEST: "_condor_checkpoint_MANIFEST.0002"}
    append_results(str(tmp_path / "log"), log_attributes)
    _, manifest_record, result_record = (tmp_path / "log").read_text().split("***\n")
    assert manifest_record.startswith('TransferFileName = "./_condor_checkpoint_MANIFEST.0002"\n')
    assert result_record == "A = 1\nJobClusterId = 12\nJobProcId = 3\n"
    assert log_attributes == attributes


def test_a_plug_ins_result_cannot_forge_a_record(tmp_path):
    results = rb'{ [ TransferError = "x\n***\nTransferSuccess = true" ] }'
    append_results(str(tmp_path / "log"), {"InputPluginResultList": results})
    lines = (tmp_path / "log").read_text().splitlines()
    assert [line.split()[0] for line in lines] == ["***", "TransferError"]
