"""Pure views: a snapshot in, HTML or chat messages out. Every text is escaped on the way."""
