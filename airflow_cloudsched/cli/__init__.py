"""The `cloudsched` command."""
