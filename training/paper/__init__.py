"""TOM, csMTL and machine lifelong learning as they were published, with their own recipes."""
