"""Names of DAG files, directories and nodes are text. Only VARS hold macros."""


def test_names_stay_text_and_vars_keep_a_final_backslash(start_pool, tmp_path):
    pool = start_pool()
    (directory := tmp_path / "$(Cluster)$$(date)").mkdir()
    (directory / "$(x).dag").write_text(
        'JOB $ENV(HOME) node.sub\nVARS ALL_NODES APPEND path="$(RETRY)\\\\"\n'
    )
    description = "executable = /bin/echo\narguments = $(JOB) $(path)\noutput = out\nqueue\n"
    (directory / "node.sub").write_text(description)
    pool.run_shell(f"cd '{directory}' && condor_submit_dag '$(x).dag'")
    assert pool.client.wait(1, timeout=40)
    assert (directory / "out").read_text() == "$ENV(HOME) 0\\\n"
