"""A trace's ops as a script, or as the input of a tuner."""
