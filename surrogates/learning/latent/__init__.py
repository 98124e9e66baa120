"""Fields with latent states, fitted to rollouts: sparse terms, limiters and a network."""
