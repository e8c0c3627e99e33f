"""Text for people: messages, numbers, encodings, and hiding secrets."""
