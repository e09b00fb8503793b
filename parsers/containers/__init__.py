"""The files that models come in besides `.tflite`: bundles, archives and C arrays."""
