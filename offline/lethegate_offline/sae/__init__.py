"""Trains a sparse autoencoder for the tap, with sae-lens."""
