"""The ways of reaching a model, and what is known of each model."""
