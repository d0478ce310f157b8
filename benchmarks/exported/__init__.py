"""Exported C++ source, called from C++."""
