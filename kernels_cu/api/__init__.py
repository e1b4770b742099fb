"""The public calls. They hold the signatures and the documentation, and leave the work to the engine."""
