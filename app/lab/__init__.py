"""A lab that is kept in git: its file, and the repository around it."""
