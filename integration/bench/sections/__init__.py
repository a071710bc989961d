"""One module per table. Each has `run(lab) -> Table` and a line in `main.SECTIONS`."""
