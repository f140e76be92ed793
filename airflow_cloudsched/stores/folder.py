"""A store in a folder. The code is the agent's, which needs it too."""

from airflow_cloudsched.agent.folder import FolderStore

__all__ = ["FolderStore"]
