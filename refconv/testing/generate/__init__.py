"""Make the cases that a convolution is tested on."""
