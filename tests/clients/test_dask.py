import os

import dask.bag
from dask_jobqueue import HTCondorCluster
from distributed import Client

LOOPBACK = "127.0.0.1"


def test_dask_workers_run_as_jobs_and_exit_on_cluster_close(condor_pool, tmp_path):
    cluster = HTCondorCluster(
        n_workers=2,
        cores=1,
        memory="1GiB",
        disk="50MiB",
        nanny=False,
        log_directory=str(tmp_path),
        scheduler_options={"host": LOOPBACK, "dashboard": False, "dashboard_address": f"{LOOPBACK}:0"},
        worker_extra_args=[f"--host={LOOPBACK}", "--no-dashboard", f"--dashboard-address={LOOPBACK}:0"],
    )
    with cluster, Client(cluster) as client:
        client.wait_for_workers(2, timeout=90)
        lines = dask.bag.from_sequence(["to be or not to be"] * 50, npartitions=5)
        counts = dict(lines.str.split().flatten().frequencies().compute())
        assert counts == {"to": 100, "be": 100, "or": 50, "not": 50}
        assert len(set(client.run(os.getenv, "_CONDOR_SCRATCH_DIR").values())) == 2
        workers = condor_pool.jobs(attributes=["JobStatus", "RequestMemory"])
        assert [(job["JobStatus"], job["RequestMemory"]) for job in workers] == [(2, 1024)] * 2
    assert len(condor_pool.wait_for([1, 2])) == 2
