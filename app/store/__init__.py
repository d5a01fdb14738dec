"""SQL tables and content-addressed files. Returns domain values, never rows."""
