"""The small models that `muster demo` builds and measures."""
