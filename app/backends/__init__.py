"""What a device computes with: our own engine, or a vendor's runtime. `table.py` lists them."""
