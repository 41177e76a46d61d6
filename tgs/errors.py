"""The one exception that commands show without a traceback."""


class TgsError(Exception):
    """A fault that the user can mend. The message names the file or setting, and the cause."""
