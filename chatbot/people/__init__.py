"""Who may come in and as whom: invites, sign-ins, links to other devices, and the record of refusals."""
