"""A turn: accept the question, compact if due, call the model, run tools, save the reply."""
