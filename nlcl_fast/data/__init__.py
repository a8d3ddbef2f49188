"""Data sets, label noise and tasks: everything between the files and a stream."""
