"""`cyclops chat`: the conversation, its state and its slash commands."""
