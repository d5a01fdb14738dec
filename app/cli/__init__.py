"""The muster command. Each command imports its heavy parts on use, so that help is instant."""
