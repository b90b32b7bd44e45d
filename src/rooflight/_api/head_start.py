"""For the command line, which knows its trace before it has loaded the analysis."""

from rooflight.readers.chrome.helper import head_start

__all__ = ["head_start"]
