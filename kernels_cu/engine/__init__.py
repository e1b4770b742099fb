"""Run plans: check ``out``, allocate the buffers, launch the steps, and replay familiar calls."""
