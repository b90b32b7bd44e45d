"""Large inputs for report_speed.py. Each maker writes a file and returns its number of kernels."""
