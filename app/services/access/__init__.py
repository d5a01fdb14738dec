"""Who may do what: rights, tokens and browser sessions."""
