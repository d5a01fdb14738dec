"""What a device can do: the capability document, its validation and its support rules."""
