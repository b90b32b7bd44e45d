"""Rooflight, checked on the GPU at hand. docs/gpu-check.md says what it does and has shown."""
