"""What our own tools do. These work on real values, behind the masks."""
