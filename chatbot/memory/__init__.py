"""What goes into a prompt: the history, its summary, and what is recalled."""
