"""Judge one result against the exact sums and their rounding bound."""
