"""Lowering the tensor arena that a model needs on TFLite Micro."""
