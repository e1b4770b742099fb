"""What the recording scripts share, and the installed package does not need."""
