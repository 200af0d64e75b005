"""Other packages' functions, with their signatures and results, on preamp's kernels."""
