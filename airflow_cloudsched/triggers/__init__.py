"""What deferred tasks run in the triggerer."""
