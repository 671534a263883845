"""Attention as a structure, or as a latent variable."""
