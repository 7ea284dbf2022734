"""Where the prompt cache broke, what it cost, and which fix pays."""
