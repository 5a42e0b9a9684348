"""DAGMan: DAG file parsing, the state machine, and the manager that executes its commands."""
