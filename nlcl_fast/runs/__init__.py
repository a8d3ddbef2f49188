"""One experiment: its configuration, the stream loop, metrics and results."""
