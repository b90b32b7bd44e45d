"""JAX's profiles: XPlane's events, joined to the compiled HLO that the file holds."""
