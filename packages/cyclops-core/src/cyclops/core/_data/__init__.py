"""Values only: messages, events, errors, and the types that callbacks see."""
