"""TFLite's post-processing for box detectors."""
