"""Run cases against a function, and explain a failure."""
