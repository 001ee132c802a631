"""irjit compiles unmodified NumPy functions to native CPU code and NVPTX kernels."""
