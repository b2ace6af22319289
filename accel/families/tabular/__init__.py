"""The default model for a table: an ensemble of MLPs that each hold out their own rows."""
