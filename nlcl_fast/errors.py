class InputError(ValueError):
    """A setting or a file is wrong. The message is complete, so the command prints it without a traceback."""
