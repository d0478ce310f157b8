"""From files to Arrow and back. It knows no model."""
