"""`cloudsched demo`: a real Airflow on loopback, running a DAG on local VMs."""
