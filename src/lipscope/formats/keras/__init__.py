"""Keras 2 and 3 models, read from their JSON and HDF5 with neither Keras nor TensorFlow."""
