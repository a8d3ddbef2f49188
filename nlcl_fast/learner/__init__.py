"""A method, and all that stands between it and a user's data: labels, batching, preprocessing and storage."""
