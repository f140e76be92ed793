"""Where VMs come from, behind one interface."""
