"""Tables on disk, in and out."""
