"""Planning questions, and the record of their answers."""
