"""Provider-neutral requests and replies, and the client that sends them."""
