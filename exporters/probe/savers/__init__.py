"""For each framework: where its steps end, how it saves, and what its own resume leaves out."""
