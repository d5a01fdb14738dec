"""Arm's Vela compiler, which stands for an Ethos-U NPU."""
