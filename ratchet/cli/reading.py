"""Commands that only read: status, log, show, runs, stats, inbox and report."""
