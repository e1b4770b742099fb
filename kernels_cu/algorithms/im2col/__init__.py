"""im2col"""
