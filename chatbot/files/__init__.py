"""Files that come in and go out: attachments, imports and exports."""
