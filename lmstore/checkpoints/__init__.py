"""Every step of a conversation, at the cost of what changed."""
