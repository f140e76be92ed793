"""The core's decisions on a fake clock."""
