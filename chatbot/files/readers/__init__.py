"""One reader for each kind of document or image. They run only in the process that `child.py` starts."""
