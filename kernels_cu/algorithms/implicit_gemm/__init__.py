"""implicit_gemm"""
