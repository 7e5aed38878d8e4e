"""What people read: status, log, report and export. Nothing here writes to a run."""
