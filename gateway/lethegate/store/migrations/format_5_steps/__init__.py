"""The parts of format 5, one for each feature. Each spells out its own schema, since `tables.py` will move on."""
