"""What puts a pool's jobs on its VMs."""
