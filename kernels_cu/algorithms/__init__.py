"""The CUDA algorithms. ``NAME.py`` says whether ``NAME.cu`` applies, and picks its tile and launch."""
