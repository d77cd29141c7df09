"""Reading, editing, importing and exporting a session. Nothing here calls a model."""
