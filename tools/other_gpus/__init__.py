"""Compiles models with the real drivers of GPUs that are not present, and judges the machine code."""
