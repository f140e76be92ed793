"""Our program on each VM. It uses the standard library only."""
