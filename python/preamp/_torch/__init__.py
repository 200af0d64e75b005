"""PyTorch: the direct path of eager calls, and the operators that everything else goes through."""
