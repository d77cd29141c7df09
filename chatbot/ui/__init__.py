"""The page and the HTTP API: the only Gradio imports."""
