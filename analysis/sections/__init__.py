"""The parts of the report, as numbers. Nothing here rounds or draws."""
