"""Readers for the files that users give us."""
