"""Turn a call into a plan: choose the algorithm, and plan the copies that it needs."""
