"""Run each from the root of the repository, as `scripts/example NAME`."""
