"""What the agent says in both languages. Code names a sentence and gives it values; `Text.get` words it."""
