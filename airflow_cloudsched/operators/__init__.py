"""The tasks that a DAG is written with."""
