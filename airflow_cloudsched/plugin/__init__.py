"""The Airflow plugin, which carries the scheduling hook."""
