"""A trace's op calls, described well enough to run them again."""
