"""The `chatbot` command."""
