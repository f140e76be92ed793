"""Airflow's connections, settings and task states, read for the rest of the package."""
