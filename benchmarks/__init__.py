"""Times preamp beside its peers: `python -m benchmarks --help`."""
