"""tiled_direct"""
