"""Vocabularies, chat templates, counts and prices."""
