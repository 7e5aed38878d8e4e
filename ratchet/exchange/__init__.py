"""Results on their way in and out: other tools' logs, bundles of a whole run, and keeps taken home."""
