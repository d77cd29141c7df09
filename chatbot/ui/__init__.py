"""The page: its layout, actions, views, templates, scripts and styles."""
