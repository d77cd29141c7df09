"""What a Hugging Face Space is made of, and how it gets there."""
