"""Use cases. They own transactions and join the store to the planners and the workers."""
