"""The quantized `com.microsoft` operators."""
