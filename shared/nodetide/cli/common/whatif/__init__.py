"""The what-if options of `plan` and `savings`. Each changes the input of the real decision."""
