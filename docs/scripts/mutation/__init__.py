"""Score the cases of ``check`` on faults that nobody chose. Read ``mutants`` first, and ``score`` last."""
