"""Training a family of related tasks, and fitting new members into a trained one."""
