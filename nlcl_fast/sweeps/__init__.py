"""Many runs: a grid of them, or a table of either paper, on this machine or on Ray."""
