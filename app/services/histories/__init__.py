"""What past results say: the history of a series, and the report on a whole lab."""
