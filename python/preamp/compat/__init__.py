"""Other packages' functions, with their signatures, on preamp's kernels."""
