"""One module per provider protocol. Each owns its URL, authentication, request body and stream framing."""
