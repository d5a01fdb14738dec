"""Device reports as other tools write them, read into parts of capability documents."""
