"""The values of the `strategy` option, one file each. `table.py` says how to add one."""
