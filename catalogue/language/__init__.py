"""Language as a latent variable: intentions, compressions and programs."""
