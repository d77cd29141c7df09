"""Vocabularies, chat templates and counts."""
