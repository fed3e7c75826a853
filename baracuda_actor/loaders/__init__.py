"""Loads the tensors of model files onto a device."""
