"""`make build` and `make release`: the functions' code, and the files of a release."""
