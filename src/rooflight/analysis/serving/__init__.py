"""The work of a serving engine's steps, from the model's config and the steps' annotations."""
