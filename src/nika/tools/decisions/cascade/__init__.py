"""Labels a batch with few chat calls: the encoder learns from the chat model, and an audit bounds its errors."""
