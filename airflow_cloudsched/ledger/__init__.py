"""Our own database: budgets, leases, charges, VMs, jobs and runtimes."""
