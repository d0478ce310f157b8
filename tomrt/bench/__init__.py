"""`tomrt bench`: every backend beside every installed peer, on the same weights."""
