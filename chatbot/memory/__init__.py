"""What goes into a prompt: decisions only, with no I/O."""
