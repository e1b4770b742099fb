"""sliding_window"""
