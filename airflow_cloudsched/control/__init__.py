"""Steps that observe, decide, record and act. Anyone may run one."""
