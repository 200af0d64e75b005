"""The commands of `python -m preamp`. Each has `add_arguments` and `run`."""
