"""Where orders, heartbeats, logs and files pass, behind one interface."""
