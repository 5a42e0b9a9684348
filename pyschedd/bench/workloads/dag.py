"""A DAG of short jobs. It is submitted with condor_submit_dag, whatever the driver."""

from pathlib import Path

from pyschedd.bench.drivers.commands import run_command
from pyschedd.bench.trial import TAG_ATTRIBUTE, Trial, check_same_items
from pyschedd.bench.workloads.job_generator import ECHO_COMMANDS, generate_labels, read_outputs

LAYER_SIZE = 20


def run_dag_workload(trial: Trial) -> None:
    """Run layers of nodes, in which each node has two parents in the previous layer."""
    labels, commands = generate_labels(trial.rng, trial.size), trial.add_tag(ECHO_COMMANDS)
    submit_lines = ["label = $(JOB)", *(f"{name} = {value}" for name, value in commands.items()), "queue"]
    dag_lines = [f"JOB {label} node.sub" for label in labels]
    for index in range(LAYER_SIZE, trial.size):
        layer_start = index - index % LAYER_SIZE
        parents = trial.rng.sample(labels[layer_start - LAYER_SIZE : layer_start], 2)
        dag_lines.append(f"PARENT {' '.join(parents)} CHILD {labels[index]}")
    Path("node.sub").write_text("\n".join(submit_lines) + "\n")
    Path("bench.dag").write_text("\n".join(dag_lines) + "\n")

    def submit_and_wait() -> None:
        tag_command = f"MY.{TAG_ATTRIBUTE} = {commands[f'MY.{TAG_ATTRIBUTE}']}"  # for DAGMan's own job
        run_command(trial.target.environ, "condor_submit_dag", "-append", tag_command, "bench.dag")
        trial.wait_until_drained()

    trial.time_call("run_all", trial.size, submit_and_wait)
    check_same_items("outputs", read_outputs(), labels)
